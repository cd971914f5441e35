import pytest

from bnscale._utils.redaction import SecretRedactor


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("sftp://ada:p@ss/word@host:22/data.csv", "sftp://ada:***@host:22/data.csv"),
        ("https://host/data.csv?sig=abc&expires=1", "https://host/data.csv?***"),
        ("https://token@host/data.csv", "https://***@host/data.csv"),
        ("zip://a.csv::https://ada:pw@host/a.zip", "zip://a.csv::https://ada:***@host/a.zip"),
        ("s3://bucket/part-?.parquet", "s3://bucket/part-?.parquet"),
        ("http://host:9000/ada@lab/data.csv", "http://host:9000/ada@lab/data.csv"),
    ],
)
def test_url_secrets_are_masked(url, expected):
    assert SecretRedactor({"data": {"path": url}}).redact(url) == expected
