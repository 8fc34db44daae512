"""The rules that only `netmon audit` runs. They judge a fabric as it was built, and what it has counted so far."""
