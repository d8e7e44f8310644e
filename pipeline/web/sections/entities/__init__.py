"""The pages that gather every subject's results for one artist, song or place, and the parts that they share."""
