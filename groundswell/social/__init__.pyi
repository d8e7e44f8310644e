from .settings import SocialSettings as SocialSettings
