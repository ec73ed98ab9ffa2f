// Makes garbage on several threads, so that the JVM's signals and safepoints are busy, and checks sums.
import java.util.stream.LongStream;

public class Garbage {
    public static void main(String[] arguments) throws Exception {
        for (long end = System.nanoTime() + 2_000_000_000L; System.nanoTime() < end; Thread.sleep(2)) {
            long sum = LongStream.range(0, 100_000).parallel().mapToObj(Long::toString).mapToLong(Long::parseLong).sum();
            if (sum != 4_999_950_000L) throw new AssertionError(sum);
        }
        System.out.println("ok");
    }
}
