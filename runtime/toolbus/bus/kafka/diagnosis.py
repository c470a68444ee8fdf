"""Finds out why a connection failed, because aiokafka only logs the cause."""

import asyncio
import ssl

from aiokafka import errors

from toolbus.bus.kafka import defects
from toolbus.bus.kafka.cluster import Cluster
from toolbus.bus.kafka.security import PREFIX, NoToken
from toolbus.errors import BusUnavailable, ConfigError, ToolbusError

PROBE_SECONDS = 3.0
_REFUSED = (errors.AuthenticationFailedError, errors.IllegalSaslStateError)


async def diagnose(cluster: Cluster) -> ToolbusError:
    servers = cluster.servers.split(",")[:3]
    found = await asyncio.gather(*(_diagnose_one(cluster, server) for server in servers))
    return next(filter(None, found), None) or BusUnavailable(
        f"Cannot reach Kafka at {cluster.servers}. Check the address and that the broker is up, "
        "or start one on this machine with `toolbus broker`."
    )


async def _diagnose_one(cluster: Cluster, server: str) -> ToolbusError | None:
    host, _, port = server.rpartition(":")
    host, at, listens = host.strip("[]"), f"Kafka at {server}", False
    try:
        async with asyncio.timeout(PROBE_SECONDS):
            (await asyncio.open_connection(host, int(port)))[1].close()
            listens = True
            await defects.try_connection(host, int(port), cluster.security)
    except NoToken as error:
        return BusUnavailable(str(error))
    except ssl.SSLCertVerificationError as error:
        return ConfigError(
            f"The certificate of {at} is not trusted ({error.verify_message}). Set "
            f"{PREFIX}CA_FILE, and connect by a name that the certificate has."
        )
    except errors.UnsupportedSaslMechanismError as error:
        return ConfigError(f"{at} does not take this {PREFIX}SASL_MECHANISM ({error}).")
    except Exception as error:
        if isinstance(error, _REFUSED) or "SaslAuthenticationFailed" in repr(error):
            return ConfigError(
                f"{at} refused the credentials. Check {PREFIX}USERNAME, {PREFIX}PASSWORD and "
                f"{PREFIX}SASL_MECHANISM, or the OAuth token."
            )
        if listens:
            protocol = cluster.security["security_protocol"]
            return BusUnavailable(
                f"{at} takes a connection, but gives no answer over {protocol}. Check the port, "
                f"{PREFIX}SECURITY_PROTOCOL, and whether it wants a {PREFIX}CERT_FILE."
            )
    return None
