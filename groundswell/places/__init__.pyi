from .settings import PlacesSettings as PlacesSettings
