"""What counts as audio when a command is given a folder."""

AUDIO_SUFFIXES = frozenset(
    f".{name}"
    for names in (
        "wav flac mp3 ogg oga opus m4a aac webm aif aiff amr wma caf au",
        "m4b mka mp2 mpga weba spx w64 rf64 aifc sph 3ga",
        "mp4 mov mkv avi m4v 3gp 3g2 mpg mpeg ts mts m2ts flv wmv asf ogv",
    )
    for name in names.split()
)
