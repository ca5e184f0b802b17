bands: 80
rates: [16, 16]
front_end: !name:speechbrain.lobes.models.HifiGAN.mel_spectrogram
  sample_rate: 22050
  hop_length: 256
  win_length: 1024
  n_fft: 1024
  n_mels: !ref <bands>
  f_min: 0.0
  f_max: 8000
  power: 1
  normalized: False
  norm: slaney
  mel_scale: slaney
  compression: True
generator: !new:speechbrain.lobes.models.HifiGAN.HifiganGenerator
  in_channels: !ref <bands>
  out_channels: 1
  resblock_type: "1"
  resblock_dilation_sizes: [[1, 2, 3]]
  resblock_kernel_sizes: [3]
  upsample_kernel_sizes: [32, 32]
  upsample_initial_channel: 8
  upsample_factors: !ref <rates>
modules:
  generator: !ref <generator>
