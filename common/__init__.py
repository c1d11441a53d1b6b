"""What every other folder may import: errors, resources, progress, files and threads."""
