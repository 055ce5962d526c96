# Packs the trees that packaging/build has staged. The scripts use no macros of systemd's, which Debian's rpm lacks.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_payload w6.gzdio

Name: brine
Version: %{brine_version}
Release: %{brine_revision}
Summary: Configuration management that runs Salt trees
License: Apache-2.0

%description
Configuration management that runs Salt trees.

%package master
Summary: Configuration management that runs Salt trees: the master
Requires(post): systemd

%description master
The master serves a state tree and pillar to its minions over QUIC, sends them
jobs and keeps the results.

%package minion
Summary: Configuration management that runs Salt trees: the minion
Requires(post): systemd

%description minion
The minion applies states to its host, for a master or from a local tree.

%install
mkdir -p %{buildroot}
cp -a %{staged}/master/. %{staged}/minion/. %{buildroot}

%define brine_scripts() \
%%post %1 \
[ %1 != master ] || systemd-sysusers brine-master.conf \
[ $1 != 1 ] || systemctl --quiet enable brine-%1.service \
if [ -d /run/systemd/system ]; then \
    systemctl daemon-reload \
    if [ $1 = 1 ]; then systemctl start brine-%1.service; else systemctl try-restart brine-%1.service; fi \
fi \
exit 0 \
%%preun %1 \
[ $1 != 0 ] || systemctl --quiet disable --now brine-%1.service \
exit 0 \
%{nil}

%define brine_files() \
%%defattr(-,root,root,-) \
%%dir /etc/brine \
%%dir /etc/brine/%1.d \
%%config(noreplace) /etc/brine/%1.yaml \
%%license /usr/share/doc/brine-%1 \
/usr/bin/%1 \
/usr/lib/*/*/brine-%1.service \
/usr/share/man/man1/%{1}* \
/usr/share/bash-completion/completions/%1 \
/usr/share/fish/vendor_completions.d/%1.fish \
/usr/share/zsh/site-functions/_%1 \
%{nil}

%brine_scripts master
%brine_scripts minion

%files master
%brine_files master
/usr/lib/sysctl.d/30-brine-master.conf
/usr/lib/sysusers.d/brine-master.conf

%files minion
%brine_files minion
