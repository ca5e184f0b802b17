"""PyTorch generators with the published keys, sharing no code with the package."""

import itertools
import math

import pytest

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


def same(inputs, outputs, taps, dilation=1):
    return nn.Conv1d(inputs, outputs, taps, dilation=dilation, padding=taps // 2 * dilation)


class Snake(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.alpha = nn.Parameter(torch.ones(width))

    def forward(self, x):
        return x + (x * self.alpha[:, None]).sin() ** 2 / (self.alpha[:, None] + 1e-9)


class Block(nn.Module):
    def __init__(self, norm, width, taps, dilations, kind):
        super().__init__()
        self.branches = [[] for _ in dilations]
        layers = {"": dilations} if kind == "2" else {"1": dilations, "2": [1] * len(dilations)}
        for suffix, rates in layers.items():
            convs = nn.ModuleList(norm(same(width, width, taps, rate)) for rate in rates)
            acts = nn.ModuleList(
                Snake(width) if kind == "snake" else nn.LeakyReLU(0.1) for _ in rates
            )
            self.add_module(f"convs{suffix}", convs)
            self.add_module(f"activations{suffix}", acts)
            for branch, act, conv in zip(self.branches, acts, convs):
                branch += [act, conv]

    def forward(self, x):
        for branch in self.branches:
            x = x + nn.Sequential(*branch)(x)
        return x


class Trunk(nn.Module):
    def __init__(self, norm, config, bands, width, outputs, kind, branches=None):
        super().__init__()
        self.conv_pre = norm(same(bands, width, 7))
        self.ups, self.resblocks = nn.ModuleList(), nn.ModuleList()
        for rate, taps in zip(config["upsample_rates"], config["upsample_kernel_sizes"]):
            up = nn.ConvTranspose1d(width, width // 2, taps, rate, (taps - rate) // 2)
            self.ups.append(norm(up))
            width //= 2
            for k, d in zip(config["resblock_kernel_sizes"], config["resblock_dilation_sizes"]):
                self.resblocks.append(Block(norm, width, k, d[:branches], kind))
        self.conv_post = norm(same(width, outputs, 7))

    def trunk(self, mel, fuse=lambda stage, x: x):
        x, count = self.conv_pre(mel.mT), len(self.resblocks) // len(self.ups)
        for stage, up in enumerate(self.ups):
            x = fuse(stage, up(F.leaky_relu(x, 0.1)))
            x = sum(block(x) for block in self.resblocks[stage * count :][:count]) / count
        return self.conv_post(F.leaky_relu(x))


class HifiGan(Trunk):
    def __init__(self, config, norm=nn.utils.weight_norm):
        kind, width = config["resblock"], config["upsample_initial_channel"]
        super().__init__(norm, config, config["num_mels"], width, 1, kind, {"1": 3, "2": 2}[kind])

    def forward(self, mel):
        return self.trunk(mel).tanh()[:, 0]


class SpeechT5HifiGan(nn.Module):
    def __init__(self, config):
        super().__init__()
        bands, width = config["model_in_dim"], config["upsample_initial_channel"]
        trunk = Trunk(lambda layer: layer, config, bands, width, 1, "1")
        for name, child in trunk.named_children():
            self.add_module(name.replace("ups", "upsampler"), child)
        self.mean, self.scale = nn.Buffer(torch.zeros(bands)), nn.Buffer(torch.ones(bands))
        self.run, self.normalize = trunk.trunk, config["normalize_before"]

    def forward(self, mel):
        return self.run((mel - self.mean) / self.scale if self.normalize else mel).tanh()[:, 0]


class Critic(nn.Module):
    def __init__(self, layers, norm):
        super().__init__()
        self.convs, self.conv_post = nn.ModuleList(map(norm, layers[:-1])), norm(layers[-1])

    def forward(self, x):
        for conv in self.convs:
            x = F.leaky_relu(conv(x), 0.1)
        return self.conv_post(x).flatten()


def authors_critics():
    """The two modules of a do_* file, at an eighth of their width."""

    def period():
        pairs = itertools.pairwise((1, 4, 16, 64, 128, 128))
        layers = [nn.Conv2d(*w, (5, 1), (s, 1), (2, 0)) for w, s in zip(pairs, (3, 3, 3, 3, 1))]
        return Critic([*layers, nn.Conv2d(128, 1, (3, 1), 1, (1, 0))], nn.utils.weight_norm)

    def scale(norm):
        pairs = itertools.pairwise((1, 16, 16, 32, 64, 128, 128, 128, 1))
        sizes = (15, 41, 41, 41, 41, 41, 5, 3), (1, 2, 2, 4, 4, 1, 1, 1), (1, 1, 2, 2, 2, 2, 1, 1)
        layers = [nn.Conv1d(*w, k, s, k // 2, groups=g) for w, k, s, g in zip(pairs, *sizes)]
        return Critic(layers, norm)

    norms = nn.utils.spectral_norm, nn.utils.weight_norm, nn.utils.weight_norm
    members = {"mpd": [period() for _ in range(5)], "msd": map(scale, norms)}
    return {k: nn.ModuleDict({"discriminators": nn.ModuleList(v)}) for k, v in members.items()}


class Hift(Trunk):
    """Without the source's noise and start phases."""

    def __init__(self, config, norm):
        args, f0_args = config["hift"], config["f0_predictor"]
        size, hop = args["istft_params"]["n_fft"], args["istft_params"]["hop_len"]
        super().__init__(norm, args, args["in_channels"], args["base_channels"], size + 2, "snake")
        self.stft = {"n_fft": size, "hop_length": hop, "window": torch.hann_window(size)}
        self.rate, self.hop = args["sampling_rate"], hop * math.prod(args["upsample_rates"])
        self.m_source = nn.ModuleDict({"l_linear": nn.Linear(9, 1)})
        self.source_downs, self.source_resblocks = nn.ModuleList(), nn.ModuleList()
        blocks = zip(args["source_resblock_kernel_sizes"], args["source_resblock_dilation_sizes"])
        for stage, (taps, dilations) in enumerate(blocks):
            width, step = (
                self.ups[stage].out_channels,
                math.prod(args["upsample_rates"][stage + 1 :]),
            )
            down = nn.Conv1d(size + 2, width, 2 * step if step > 1 else 1, step, step // 2)
            self.source_downs.append(down)
            self.source_resblocks.append(Block(norm, width, taps, dilations, "snake"))
        widths = [f0_args["in_channels"]] + 5 * [f0_args["cond_channels"]]
        layers = [m for i, o in itertools.pairwise(widths) for m in (norm(same(i, o, 3)), nn.ELU())]
        self.f0_predictor = nn.ModuleDict(
            {"condnet": nn.Sequential(*layers), "classifier": nn.Linear(widths[-1], 1)}
        )

    def predict_f0(self, mel):
        return self.f0_predictor.classifier(self.f0_predictor.condnet(mel.mT).mT).abs()[..., 0]

    def forward(self, mel, f0):
        f0 = f0.double()[:, None]
        held = f0.repeat_interleave(self.hop, -1)
        cycles = held.cumsum(-1)
        if self.rate != 22050:
            cycles = F.interpolate(f0.cumsum(-1) * self.hop, scale_factor=self.hop, mode="linear")
        sines = (2 * math.pi * cycles / self.rate * torch.arange(1, 10)[:, None]).sin()
        source = self.m_source.l_linear((0.1 * sines * (held > 10)).float().mT).tanh()[..., 0]
        spectra = torch.stft(source, **self.stft, return_complex=True)
        spectra = torch.cat([spectra.real, spectra.imag], 1)

        def fuse(stage, x):
            x = F.pad(x, (1, 0), "reflect") if stage == len(self.ups) - 1 else x
            return x + self.source_resblocks[stage](self.source_downs[stage](spectra))

        level, angle = self.trunk(mel, fuse).chunk(2, 1)
        spectrum = torch.polar(level.exp().clamp(max=100), angle.sin())
        return torch.istft(spectrum, **self.stft).clamp(-0.99, 0.99)
