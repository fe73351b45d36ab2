# What slurm.sh and sge.sh share. Each sets DIR and defines `running DAEMON`.

die() { echo "${0##*/}: $*" >&2; exit 1; }
stopped() { ! running "$1"; }

# retry SECONDS COMMAND...
retry() {
    local end=$((SECONDS + $1)); shift
    until "$@" >/dev/null 2>&1; do ((SECONDS < end)) || return 1; sleep 0.2; done
}

install_packages() {
    local pkgs=("$@" gcc libc6-dev) rc=0 policy=
    [[ $(dpkg-query -W -f='${db:Status-Status}\n' "${pkgs[@]}" 2>&1 | sort -u) == installed ]] && return
    # Keep the packages from starting their own services.
    if [[ ! -e /usr/sbin/policy-rc.d ]]; then
        policy=/usr/sbin/policy-rc.d
        printf '#!/bin/sh\nexit 101\n' >$policy && chmod +x $policy
    fi
    {
        apt-cache show "$1" || apt-get update
        DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=600 \
            install -y --no-upgrade --no-install-recommends "${pkgs[@]}"
    } >"$DIR/apt.log" 2>&1 || rc=$?
    [[ -z $policy ]] || rm -f $policy
    ((rc == 0)) || die "installation failed, see $DIR/apt.log"
}

# Turns wildcard binds into 127.0.0.1, whatever the host name resolves to.
build_loopback_shim() {
    gcc -shared -fPIC -o "$DIR/loopback.so" -x c - <<'C'
#include <netinet/in.h>
#include <sys/syscall.h>
#include <unistd.h>
int bind(int fd, const struct sockaddr *addr, socklen_t len) {
    if (addr->sa_family != AF_INET) return syscall(SYS_bind, fd, addr, len);
    struct sockaddr_in in = *(const struct sockaddr_in *)addr;
    if (in.sin_addr.s_addr == INADDR_ANY) in.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    return syscall(SYS_bind, fd, &in, sizeof in);
}
C
}
