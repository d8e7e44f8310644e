from .settings import RecommendSettings as RecommendSettings
