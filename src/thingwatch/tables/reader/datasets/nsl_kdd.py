"""NSL-KDD (Tavallaee, Bagheri, Lu and Ghorbani, 2009), which has the columns of KDD Cup 1999."""

from thingwatch.tables.reader.datasets.declaration import (
    IS_LABEL,
    KnownDataset,
    by_start,
    two_classes,
    words,
)
from thingwatch.tables.reader.headers import KDD_FEATURES
from thingwatch.tables.reader.table import DerivedColumn

_ATTACKS = {
    "DoS": "apache2 back land mailbomb neptune pod processtable smurf teardrop udpstorm",
    "Probe": "ipsweep mscan nmap portsweep saint satan",
    "R2L": "ftp_write guess_passwd imap multihop named phf sendmail snmpgetattack snmpguess spy "
    "warezclient warezmaster worm xlock xsnoop",
    "U2R": "buffer_overflow httptunnel loadmodule perl ps rootkit sqlattack xterm",
}
_CATEGORIES = {name: rf"({'|'.join(words(attacks))})\.?$" for name, attacks in _ATTACKS.items()}

NSL_KDD = KnownDataset(
    name="NSL-KDD",
    marks=("wrong_fragment", "num_failed_logins", "srv_count", "dst_host_srv_count"),
    targets={
        "family": (DerivedColumn(("label",)),),
        "category": (DerivedColumn(("label",), lambda label: by_start(label, _CATEGORIES)),),
        "binary": (
            DerivedColumn(("label",), lambda label: two_classes(label, ("normal", "attack"))),
        ),
    },
    leaks={
        **dict.fromkeys(
            ("difficulty", "difficulty_level", "level"),
            "it counts the classifiers that got the row's label right",
        ),
        "label": IS_LABEL,
    },
    features=KDD_FEATURES,
    texts=("protocol_type", "service", "flag"),
    limits=("NSL-KDD's traffic was simulated in 1998, and says little of today's networks.",),
)
