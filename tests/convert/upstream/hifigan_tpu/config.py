size = "small"
resblock_kind = "1"
upsample_rates = [16, 16]
upsample_kernel_sizes = [32, 32]
upsample_initial_channel = 512
resblock_kernel_sizes = [3, 5]
resblock_dilation_sizes = [[1, 2, 3], [1, 2, 3]]
sample_rate = 22050
n_fft = 1024
win_size = 1024
hop_size = 256
num_mels = 40
fmin = 0
fmax = 8000

if size == "large":
    upsample_initial_channel = 256
elif size == "small":
    upsample_initial_channel = 8
