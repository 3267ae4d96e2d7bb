"""The log-likelihood of a Dask frame, summed partition by partition."""
