from .settings import AudioSettings as AudioSettings
