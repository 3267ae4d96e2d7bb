"""Results drawn as text, plots, pages and files. This layer computes no statistics."""
