// Runs one OpenCL kernel three times, and prints the device and the sum of the results.
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>

#define COUNT 256
#define CHECK(status)                                                \
    do {                                                             \
        cl_int code = (status);                                      \
        if (code != CL_SUCCESS) {                                    \
            fprintf(stderr, "line %d: error %d\n", __LINE__, code);  \
            exit(1);                                                 \
        }                                                            \
    } while (0)

static const char *source =
    "kernel void add_index(global int *values) { values[get_global_id(0)] += get_global_id(0); }";

int main(void) {
    cl_int status;
    cl_platform_id platform;
    cl_device_id device;
    CHECK(clGetPlatformIDs(1, &platform, NULL));
    CHECK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_GPU, 1, &device, NULL));
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, &status);
    CHECK(status);
    cl_command_queue queue = clCreateCommandQueueWithProperties(context, device, NULL, &status);
    CHECK(status);
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, &status);
    CHECK(status);
    CHECK(clBuildProgram(program, 1, &device, "", NULL, NULL));
    cl_kernel kernel = clCreateKernel(program, "add_index", &status);
    CHECK(status);

    int values[COUNT] = {0};
    cl_mem buffer = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof values, values, &status);
    CHECK(status);
    CHECK(clSetKernelArg(kernel, 0, sizeof buffer, &buffer));
    size_t grid = COUNT, workgroup = 64;
    for (int round = 0; round < 3; round++)
        CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &grid, &workgroup, 0, NULL, NULL));
    CHECK(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, sizeof values, values, 0, NULL, NULL));

    char name[64];
    CHECK(clGetDeviceInfo(device, CL_DEVICE_NAME, sizeof name, name, NULL));
    int sum = 0;
    for (int i = 0; i < COUNT; i++) sum += values[i];
    printf("%d on %s\n", sum, name);
    CHECK(clReleaseCommandQueue(queue));
}
