"""The thresholds and durations that find speech, end sentences and time words.

A change to any of them changes transcripts or positions.
"""

from dataclasses import dataclass

from paraserve.audio.level import FRAME_SAMPLES
from paraserve.messages.arrays import SAMPLE_RATE
from paraserve.messages.frames import VAD_FRAME_SAMPLES


@dataclass(frozen=True)
class VadTuning:
    # Silero. These durations are whole steps of 32 ms.

    speech_start_probability: float = 0.4
    speech_start_ms: int = 64
    """Speech starts after this long at `speech_start_probability`."""
    speech_end_probability: float = 0.1
    """Speech lasts until the probability falls below this."""
    settling_ms: int = 512
    """At the start of the audio, Silero takes any sound for speech for this long."""
    settling_start_probability: float = 0.8
    """Replaces `speech_start_probability` while Silero settles."""
    gain_target_peak: float = 0.05
    """Quiet audio is raised towards this peak before Silero hears it."""
    gain_window_ms: int = 992
    gain_delay_ms: int = 512
    """The gain lags, since one that fell as a word began would hide the word's onset."""
    gain_max_peak: float = 0.5
    max_gain: float = 100

    # From here on, a VAD frame is 20 ms.

    hidden_pause_ms: int = 80
    """Silero notices a word's end later than its start, so its pauses are this much too short."""
    block_ms: int = 25_600
    """A recording is judged in blocks of this length, side by side."""
    block_context_ms: int = 1920
    """Silero hears this much of the audio before each block."""

    # Live sentences.

    lead_in_ms: int = 500
    """A sentence starts this long before its first speech, for soft onsets."""
    pause_guard_ms: int = 200
    """The end of a closing pause is left for the next sentence, whose onset it may hold."""
    kept_tail_ms: int = 240
    """An offline model gets only this much of the closing pause, so it can start during it."""
    early_final_retry_ms: int = 100
    cut_search_ms: int = 5000
    """A sentence that is too long is cut at the quietest point of a span of this length."""
    cut_margin_ms: int = 1000
    """That span ends this long ago, so that a streaming model has already decoded it."""
    idle_step_ms: int = 300
    """Between sentences, audio is judged in steps of this length."""
    onset_instant_probability: float = 0.9
    """A false `speech-started` interrupts a voice agent, so it needs strong evidence."""
    onset_sustained_probability: float = 0.7
    onset_sustained_ms: int = 120
    """This long at `onset_sustained_probability` is strong evidence too."""
    onset_lag_ms: int = 100
    """`speech-started` is placed this long before the VAD noticed the speech."""

    # A recording's pieces.

    max_gap_ms: int = 1000
    """A longer gap in the speech is left out of a piece."""
    max_short_clip_gap_ms: int = 3000
    """Longer, so that a short clip's speech reaches the model as it was said."""
    gap_tail_ms: int = 300
    """Kept after the speech, where a gap is left out."""
    gap_lead_ms: int = 400
    """Kept before the next speech, since the VAD is late to notice an onset."""
    pause_lag_ms: int = 200
    """The true pause may start this long before the VAD reports one."""

    # Word times and segments.

    word_reach_ms: int = 400
    """How far a word may reach beyond the middles of its first and last tokens."""
    max_closure_ms: int = 100
    """A gap in the sound up to this long is the closure of a consonant, and no pause."""
    word_onset_lag_ms: int = 160
    """The VAD notices a word this long after its sound begins."""
    turn_pause_ms: int = 600
    punctuated_turn_pause_ms: int = 1000
    """Longer, since punctuation already finds the ends of sentences."""

    # Speech that a model skipped.

    sure_probability: float = 0.9
    """Only speech this likely is decoded again, since retries would draw a word from any sound."""
    min_skipped_ms: int = 700
    """Less speech than this between two words may be a breath, or the end of the first word."""
    min_word_ms: int = 100
    skip_margin_ms: int = 160
    """Kept on each side of skipped speech, for soft onsets."""
    skip_attempts: tuple[tuple[int, float], ...] = (
        (1000, 0.1),
        (500, 0.3),
        (2000, 0.3),
        (1000, 0.3),
        (3000, 0.2),
    )
    """Each attempt's ms of noise on either side, and the noise's level relative to the speech."""


TUNING = VadTuning()


def to_seconds(ms: int) -> float:
    return ms / 1000


def to_samples(ms: int) -> int:
    return ms * SAMPLE_RATE // 1000


def to_vad_frames(ms: int) -> int:
    return to_samples(ms) // FRAME_SAMPLES


def to_silero_steps(ms: int) -> int:
    return to_samples(ms) // VAD_FRAME_SAMPLES
