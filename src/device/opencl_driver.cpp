#include "device/opencl_driver.h"

#include "base/error.h"
#include "base/library.h"

namespace strop::opencl {
namespace {

Driver loaded() {
  const Library library("STROP_OPENCL", {"libOpenCL.so.1"},
                        "there is no OpenCL: install ocl-icd-libopencl1 and a driver for the device");
  Driver driver{};
  library.bind(driver.get_platform_ids, "clGetPlatformIDs");
  library.bind(driver.get_device_ids, "clGetDeviceIDs");
  library.bind(driver.get_device_info, "clGetDeviceInfo");
  library.bind(driver.create_context, "clCreateContext");
  library.bind(driver.create_command_queue, "clCreateCommandQueue");
  library.bind(driver.create_buffer, "clCreateBuffer");
  library.bind(driver.release_mem_object, "clReleaseMemObject");
  library.bind(driver.enqueue_write_buffer, "clEnqueueWriteBuffer");
  library.bind(driver.enqueue_read_buffer, "clEnqueueReadBuffer");
  library.bind(driver.enqueue_copy_buffer, "clEnqueueCopyBuffer");
  library.bind(driver.create_program_with_source, "clCreateProgramWithSource");
  library.bind(driver.build_program, "clBuildProgram");
  library.bind(driver.get_program_build_info, "clGetProgramBuildInfo");
  library.bind(driver.release_program, "clReleaseProgram");
  library.bind(driver.create_kernel, "clCreateKernel");
  library.bind(driver.release_kernel, "clReleaseKernel");
  library.bind(driver.get_kernel_work_group_info, "clGetKernelWorkGroupInfo");
  library.bind(driver.set_kernel_arg, "clSetKernelArg");
  library.bind(driver.enqueue_range_kernel, "clEnqueueNDRangeKernel");
  library.bind(driver.finish, "clFinish");
  library.bind(driver.enqueue_marker_with_wait_list, "clEnqueueMarkerWithWaitList");
  library.bind(driver.get_event_profiling_info, "clGetEventProfilingInfo");
  library.bind(driver.release_event, "clReleaseEvent");
  return driver;
}

}  // namespace

const Driver& Driver::get() {
  static const Driver driver = loaded();
  return driver;
}

void check(cl_int status, std::string_view activity) {
  require<OutOfMemory>(status != CL_MEM_OBJECT_ALLOCATION_FAILURE && status != CL_INVALID_BUFFER_SIZE &&
                           status != CL_OUT_OF_HOST_MEMORY,
                       "out of device memory: OpenCL cannot {}", activity);
  require(status != CL_OUT_OF_RESOURCES, "OpenCL cannot {}: the device is out of resources", activity);
  require(status == CL_SUCCESS, "OpenCL cannot {}: error {}", activity, status);
}

}  // namespace strop::opencl
