"""What counts as audio when a command is given a folder."""

AUDIO_SUFFIXES = frozenset(
    f".{name}"
    for names in (
        "wav flac mp3 ogg oga opus m4a aac webm aif aiff amr wma caf au",
        "mp4 mov mkv avi",
    )
    for name in names.split()
)
