"""The metrics of a report, and how each is shown."""

from typing import NamedTuple


class Column(NamedTuple):
    label: str
    format: str
    higher_is_better: bool
    meaning: str


COLUMNS = {
    "mel_l1": Column("Mel L1", "{:.3f}", False, "Log-mel error, up to the Nyquist frequency"),
    "stft_error": Column("STFT error", "{:.3f}", False, "Spectral error at three resolutions"),
    "dnsmos": Column("DNSMOS", "{:.2f}", True, "Predicted opinion (P.808), from 1 to 5"),
    "dnsmos_recording": Column("Its recording's", "{:.2f}", True, "The recording's own DNSMOS"),
    "pesq": Column("PESQ", "{:.2f}", True, "Wide-band quality, from 1.0 to 4.6"),
    "stoi": Column("STOI", "{:.3f}", True, "Intelligibility, up to 1"),
    "pitch_error_cents": Column("Pitch error", "{:.0f}", False, "RMS cents where both are voiced"),
    "voicing_error": Column("Voicing error", "{:.1%}", False, "Frames where only one is voiced"),
    "times_real_time": Column("Speed", "{:.1f}×", True, "Seconds of audio made per second"),
}
