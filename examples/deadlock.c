// Two threads that take two locks in opposite orders, and soon hang for good.
#include <pthread.h>

static pthread_mutex_t plate_lock = PTHREAD_MUTEX_INITIALIZER, log_lock = PTHREAD_MUTEX_INITIALIZER;

static void *write_checkpoints(void *unused) {
    for (;;) {
        pthread_mutex_lock(&log_lock);
        pthread_mutex_lock(&plate_lock);
        pthread_mutex_unlock(&plate_lock);
        pthread_mutex_unlock(&log_lock);
    }
    return unused;
}

int main(void) {
    pthread_t writer;
    pthread_create(&writer, 0, write_checkpoints, 0);
    for (;;) {
        pthread_mutex_lock(&plate_lock);
        pthread_mutex_lock(&log_lock);
        pthread_mutex_unlock(&log_lock);
        pthread_mutex_unlock(&plate_lock);
    }
}
