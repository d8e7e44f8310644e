from .settings import PopularitySettings as PopularitySettings
