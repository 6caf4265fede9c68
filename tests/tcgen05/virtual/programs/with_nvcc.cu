// Reverses rows through shared memory, and counts launches in a variable. With `race`, the barrier is left out.
#include <cstdio>
#include <cstring>
#include <vector>

constexpr int ROWS = 3, WIDTH = 128;
__constant__ int offset;
__managed__ int launches;

__global__ void reverse(int *rows, bool race) {
    __shared__ int staged[WIDTH];
    int *row = rows + blockIdx.x * WIDTH;
    staged[threadIdx.x] = row[threadIdx.x];
    if (!race) __syncthreads();
    row[threadIdx.x] = staged[WIDTH - 1 - threadIdx.x] + offset;  // the race
    if (blockIdx.x + threadIdx.x == 0) printf("launch %d\n", ++launches);
}

int main(int count, char **words) {
    std::vector<int> host(ROWS * WIDTH);
    for (int i = 0; i < ROWS * WIDTH; i++) host[i] = i;
    int *rows, five = 5, bytes = sizeof(int) * ROWS * WIDTH;
    cudaMalloc(&rows, bytes);
    cudaMemcpy(rows, host.data(), bytes, cudaMemcpyHostToDevice);
    cudaMemcpyToSymbol(offset, &five, sizeof five);
    for (int turn = 0; turn < 2; turn++) reverse<<<ROWS, WIDTH>>>(rows, count > 1 && !strcmp(words[1], "race"));
    if (count > 1 && !strcmp(words[1], "forever")) {
        puts("started"), fflush(stdout);
        for (;;) reverse<<<ROWS, WIDTH>>>(rows, false);
    }
    if (cudaMemcpy(host.data(), rows, bytes, cudaMemcpyDeviceToHost)) return 0;  // as careless programs do
    for (int i = 0; i < ROWS * WIDTH; i++)
        if (host[i] != i + 10) return 3;
    cudaDeviceProp properties;
    cudaGetDeviceProperties(&properties, 0);
    printf("right on %s\n", properties.name);
    return launches == 2 ? 0 : 4;
}
