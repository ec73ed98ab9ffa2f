// Adds to a buffer with OpenCL, on a queue that is profiled or on one that is not, and checks the sums.
#include <CL/cl.h>

#include "orders.h"

#define MADE(call) ({ cl_int status; __auto_type made = call; CHECK(status == CL_SUCCESS); made; })

enum { COUNT = 128 };

static const char *source = "kernel void add(global int *values) { values[get_global_id(0)]++; }";
static cl_command_queue plain, profiled;
static cl_kernel kernel;
static cl_mem buffer;
static int values[COUNT], launched;

// Returns the nanoseconds that OpenCL itself gives for the kernels.
static long carry_out(const char *order, long number) {
    CHECK(IS("plain") || IS("profiled"));
    cl_command_queue queue = IS("plain") ? plain : profiled;
    cl_event events[number];
    size_t grid = COUNT, workgroup = 64;
    for (long i = 0; i < number; i++, launched++)
        CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &grid, &workgroup, 0, NULL, &events[i]) == CL_SUCCESS);
    CHECK(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, sizeof values, values, 0, NULL, NULL) == CL_SUCCESS);
    CHECK(values[0] == launched && values[COUNT - 1] == launched);
    long total = 0;
    for (long i = 0; i < number; i++) {
        cl_ulong start = 0, end = 0;
        clGetEventProfilingInfo(events[i], CL_PROFILING_COMMAND_START, sizeof start, &start, NULL);
        clGetEventProfilingInfo(events[i], CL_PROFILING_COMMAND_END, sizeof end, &end, NULL);
        total += end - start;
        clReleaseEvent(events[i]);
    }
    return total;
}

int main(void) {
    cl_platform_id platform;
    cl_device_id device;
    CHECK(clGetPlatformIDs(1, &platform, NULL) == CL_SUCCESS);
    CHECK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_GPU, 1, &device, NULL) == CL_SUCCESS);
    cl_context context = MADE(clCreateContext(NULL, 1, &device, NULL, NULL, &status));
    cl_queue_properties properties[] = {CL_QUEUE_PROPERTIES, CL_QUEUE_PROFILING_ENABLE, 0};
    plain = MADE(clCreateCommandQueueWithProperties(context, device, NULL, &status));
    profiled = MADE(clCreateCommandQueueWithProperties(context, device, properties, &status));
    cl_program program = MADE(clCreateProgramWithSource(context, 1, &source, NULL, &status));
    CHECK(clBuildProgram(program, 1, &device, "", NULL, NULL) == CL_SUCCESS);
    kernel = MADE(clCreateKernel(program, "add", &status));
    buffer = MADE(clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof values, values, &status));
    CHECK(clSetKernelArg(kernel, 0, sizeof buffer, &buffer) == CL_SUCCESS);
    obey(carry_out);
    CHECK(clReleaseCommandQueue(plain) == CL_SUCCESS && clReleaseCommandQueue(profiled) == CL_SUCCESS);
    say("ok", 0);
}
