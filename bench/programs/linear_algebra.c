// Has CLBlast take steps of a power iteration, as many as its argument says.
#include <CL/cl.h>
#include <clblast_c.h>
#include <stdlib.h>

enum { ORDER = 512 };

int main(int count, char **arguments) {
    cl_platform_id platform;
    cl_device_id device;
    if (count != 2 || clGetPlatformIDs(1, &platform, NULL) ||
        clGetDeviceIDs(platform, CL_DEVICE_TYPE_GPU, 1, &device, NULL))
        return 1;
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    // Only then does each kernel have a signal, and so a time.
    cl_queue_properties timed[] = {CL_QUEUE_PROPERTIES, CL_QUEUE_PROFILING_ENABLE, 0};
    cl_command_queue queue = clCreateCommandQueueWithProperties(context, device, timed, NULL);
    cl_mem matrix = clCreateBuffer(context, 0, ORDER * ORDER * sizeof(float), NULL, NULL);
    cl_mem x = clCreateBuffer(context, 0, ORDER * sizeof(float), NULL, NULL);
    cl_mem y = clCreateBuffer(context, 0, ORDER * sizeof(float), NULL, NULL);
    cl_mem norm = clCreateBuffer(context, 0, sizeof(float), NULL, NULL);
    int status = 0;
    for (int step = 0; !status && step < atoi(arguments[1]); step++) {
        status = CLBlastSgemv(CLBlastLayoutColMajor, CLBlastTransposeNo, ORDER, ORDER, 1, matrix, 0, ORDER, x, 0, 1,
                              0, y, 0, 1, &queue, NULL) ||
                 CLBlastSnrm2(ORDER, norm, 0, y, 0, 1, &queue, NULL) ||
                 CLBlastScopy(ORDER, y, 0, 1, x, 0, 1, &queue, NULL) || clFinish(queue);
    }
    return status;
}
