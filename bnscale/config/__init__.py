"""The settings models, the config loader and the presets."""
