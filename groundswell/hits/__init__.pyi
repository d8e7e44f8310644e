from .settings import HitsSettings as HitsSettings
