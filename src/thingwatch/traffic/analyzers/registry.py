"""Every analyzer, and through them every rule."""

from thingwatch.traffic.analyzers.analyzer import Analyzer
from thingwatch.traffic.analyzers.arp_spoofing import ArpSpoofing
from thingwatch.traffic.analyzers.arp_sweeps import ArpSweeps
from thingwatch.traffic.analyzers.baselines.analyzer import Baselines
from thingwatch.traffic.analyzers.bot_protocols import BotProtocols
from thingwatch.traffic.analyzers.controllers.analyzer import Controllers
from thingwatch.traffic.analyzers.dns_tunnels import DnsTunnels
from thingwatch.traffic.analyzers.downloads import Downloads
from thingwatch.traffic.analyzers.exhaustion import Exhaustion
from thingwatch.traffic.analyzers.exploits import Exploits
from thingwatch.traffic.analyzers.forged_sources import ForgedSources
from thingwatch.traffic.analyzers.generated_domains import GeneratedDomains
from thingwatch.traffic.analyzers.icmp_tunnels import IcmpTunnels
from thingwatch.traffic.analyzers.ids_alerts import IdsAlerts
from thingwatch.traffic.analyzers.indicators import ListedIndicators
from thingwatch.traffic.analyzers.logins import Logins
from thingwatch.traffic.analyzers.mining import Mining
from thingwatch.traffic.analyzers.oversized_dns import OversizedDns
from thingwatch.traffic.analyzers.path_scans import PathScans
from thingwatch.traffic.analyzers.peers import Peers
from thingwatch.traffic.analyzers.remote_access import RemoteAccess
from thingwatch.traffic.analyzers.rogue_dhcp import RogueDhcp
from thingwatch.traffic.analyzers.sweeps import Sweeps
from thingwatch.traffic.analyzers.windows.analyzer import Windows

ANALYZERS: tuple[type[Analyzer], ...] = (
    Windows,
    Controllers,
    Peers,
    Sweeps,
    Logins,
    Exhaustion,
    ForgedSources,
    GeneratedDomains,
    DnsTunnels,
    OversizedDns,
    IcmpTunnels,
    Mining,
    Exploits,
    PathScans,
    Downloads,
    RemoteAccess,
    BotProtocols,
    ArpSpoofing,
    ArpSweeps,
    RogueDhcp,
    IdsAlerts,
    ListedIndicators,
)
# Baselines need a memory of earlier traffic, so a monitor adds them.
_ALL: tuple[type[Analyzer], ...] = (*ANALYZERS, Baselines)
RULES = {rule.id: rule for analyzer in _ALL for rule in analyzer.rules}
