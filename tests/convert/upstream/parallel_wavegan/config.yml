betas: !!python/tuple
- 0.5
- 0.9
fft_size: 2048
fmax: 7600
fmin: 80
format: hdf5
generator_params:
  bias: true
  channels: 8
  in_channels: 40
  kernel_size: 7
  nonlinear_activation: LeakyReLU
  nonlinear_activation_params:
    negative_slope: 0.1
  out_channels: 1
  resblock_dilations:
  - - 1
    - 3
  - - 1
    - 2
  resblock_kernel_sizes:
  - 3
  - 5
  upsample_kernal_sizes:
  - 30
  - 40
  upsample_scales:
  - 15
  - 20
  use_additional_convs: true
  use_weight_norm: true
generator_type: HiFiGANGenerator
hop_size: 300
num_mels: 40
sampling_rate: 24000
win_length: 1200
window: hann
