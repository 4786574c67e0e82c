// Takes whole records apart, into headers and samples.
//
// A block owns one record, and a thread every blockDim-th byte or sample of it. A header may have
// an odd size, so a record's samples can lie at any address, and are read as single bytes.

extern "C" __global__ void unpack(const unsigned char* records, int header_bytes, int row_bytes,
                                  int spare_bits, unsigned char* headers, unsigned char* samples) {
    const size_t row = blockIdx.x;
    const unsigned char* record = records + row * (header_bytes + row_bytes);
    for (int i = threadIdx.x; i < header_bytes; i += blockDim.x)
        headers[row * header_bytes + i] = record[i];

    const unsigned char* in = record + header_bytes;
    unsigned char* out = samples + row * row_bytes;
    if (row_bytes % 2) {
        for (int i = threadIdx.x; i < row_bytes; i += blockDim.x) out[i] = in[i];
        return;
    }
    for (int i = threadIdx.x; i < row_bytes / 2; i += blockDim.x) {
        // Shifting left and then right fills a narrow signed sample's spare bits with its sign.
        const short raised = (in[2 * i] | in[2 * i + 1] << 8) << spare_bits;
        reinterpret_cast<short*>(out)[i] = raised >> spare_bits;
    }
}
