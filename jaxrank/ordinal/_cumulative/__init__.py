"""Maximum likelihood for POM and NPOM."""
