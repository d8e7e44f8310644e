from .settings import CommunitySettings as CommunitySettings
