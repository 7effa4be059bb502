template <typename T>
__global__ void sum_kernel(int n, const T* x, T* total) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  T value = i < n ? x[i] : T(0);
  for (int step = 16; step > 0; step /= 2) value += __shfl_down_sync(0xffffffff, value, step);
  if (threadIdx.x % 32 == 0) atomicAdd(total, value);
}

void sum(int n, const float* x, float* total) { sum_kernel<<<(n + 255) / 256, 256>>>(n, x, total); }
void sum(int n, const int* x, int* total) { sum_kernel<<<(n + 255) / 256, 256>>>(n, x, total); }
