"""The vendor's SDK, as an outside judge."""

from contextlib import contextmanager

import urllib3
from tablestore_agent_storage import AgentStorageClient
from tablestore_agent_storage.retry import NoRetryPolicy

from agent_memory_fuse.local.auth import INSTANCE
from agent_memory_fuse.model.credentials import parse_credential
from tests.support.service import STORE

DEFAULT_SCOPE = dict.fromkeys(("appId", "tenantId", "agentId", "runId"), "__default__")

# What every item request starts from: `sdk.get_item(IN_SCOPE | {"path": "/a.md"})`.
IN_SCOPE = {"memoryStoreName": STORE, "scope": DEFAULT_SCOPE}


@contextmanager
def sdk_client(service, credential=None, **settings):
    """`service` is anything with an `endpoint`, `credential`, `region` and `ca_file`."""
    key = parse_credential((credential or service.credential).encode())
    if key.key_id:
        secrets = {"access_key_id": key.key_id, "access_key_secret": key.secret}
        secrets["sts_token"] = key.token or None
    else:
        secrets = {"api_key": key.secret}
    with urllib3.PoolManager(ca_certs=service.ca_file and str(service.ca_file)) as pool:
        defaults = {
            "ots_endpoint": service.endpoint,
            "ots_instance_name": INSTANCE,
            "region": service.region,
            "retry_policy": NoRetryPolicy(),
            "_ots_transport": pool,
        }
        yield AgentStorageClient(**secrets | defaults | settings)
