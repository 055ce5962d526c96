"""Users and groups."""

import grp
import os
import pwd
from typing import List, Optional


def get_user() -> str:
    return pwd.getpwuid(os.getuid()).pw_name


def get_uid(user: Optional[str] = None) -> Optional[int]:
    try:
        return os.geteuid() if user is None else pwd.getpwnam(user).pw_uid
    except KeyError:
        return None


def get_gid(group: Optional[str] = None) -> Optional[int]:
    try:
        return os.getegid() if group is None else grp.getgrnam(group).gr_gid
    except KeyError:
        return None


def get_default_group(user: str) -> str:
    return grp.getgrgid(pwd.getpwnam(user).pw_gid).gr_name


def get_group_list(user: str, include_default: bool = True) -> List[str]:
    if get_uid(user) is None:
        return []
    default = pwd.getpwnam(user).pw_gid
    ids = {gid for gid in os.getgrouplist(user, default) if include_default or gid != default}
    return sorted(grp.getgrgid(gid).gr_name for gid in ids)
