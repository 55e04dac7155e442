#pragma once

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <string_view>

namespace strop::opencl {

/// The part of OpenCL 1.2 that strop uses.
struct Driver {
  /// Loads it on the first call.
  static const Driver& get();

  decltype(&clGetPlatformIDs) get_platform_ids;
  decltype(&clGetDeviceIDs) get_device_ids;
  decltype(&clGetDeviceInfo) get_device_info;
  decltype(&clCreateContext) create_context;
  decltype(&clCreateCommandQueue) create_command_queue;
  decltype(&clCreateBuffer) create_buffer;
  decltype(&clReleaseMemObject) release_mem_object;
  decltype(&clEnqueueWriteBuffer) enqueue_write_buffer;
  decltype(&clEnqueueReadBuffer) enqueue_read_buffer;
  decltype(&clEnqueueCopyBuffer) enqueue_copy_buffer;
  decltype(&clCreateProgramWithSource) create_program_with_source;
  decltype(&clBuildProgram) build_program;
  decltype(&clGetProgramBuildInfo) get_program_build_info;
  decltype(&clReleaseProgram) release_program;
  decltype(&clCreateKernel) create_kernel;
  decltype(&clReleaseKernel) release_kernel;
  decltype(&clGetKernelWorkGroupInfo) get_kernel_work_group_info;
  decltype(&clSetKernelArg) set_kernel_arg;
  decltype(&clEnqueueNDRangeKernel) enqueue_range_kernel;
  decltype(&clFinish) finish;
  decltype(&clEnqueueMarkerWithWaitList) enqueue_marker_with_wait_list;
  decltype(&clGetEventProfilingInfo) get_event_profiling_info;
  decltype(&clReleaseEvent) release_event;
};

/// Throws an Error that names the status, and what was being done.
void check(cl_int status, std::string_view activity);

}  // namespace strop::opencl
