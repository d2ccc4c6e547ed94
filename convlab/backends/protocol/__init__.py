"""What backends share: how they are called, timed and guarded, and common tensor steps."""
