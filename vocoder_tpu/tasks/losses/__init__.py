"""The losses that a GAN recipe can weigh, each in float32 and over the whole batch."""
