# The Python distribution is gpu-envaudit, since envaudit on PyPI is another project.
# This file is tested with Debian's rpmbuild and stand-ins for Fedora's macros, and has not been through mock.
Name:           envaudit
Version:        0.2.0
Release:        %autorelease
Summary:        Find, prove and fix conflicts between GPU and numeric libraries
License:        MIT
# The project has no public address yet. With one, add URL and point Source at the tag's archive. Until then:
# git archive --prefix=envaudit-VERSION/ -o envaudit-VERSION.tar.gz vVERSION
Source:         envaudit-%{version}.tar.gz

BuildArch:      noarch
BuildRequires:  python3-devel
BuildRequires:  systemd-rpm-macros
# For the tests
BuildRequires:  binutils
BuildRequires:  gcc
BuildRequires:  gcc-c++
BuildRequires:  libasan
BuildRequires:  %{py3_dist hypothesis jsonschema pytest}
# For --execute
Recommends:     bubblewrap
# For naming the instruction set behind a SIGILL
Recommends:     %{py3_dist iced-x86}

%description
envaudit finds native libraries that conflict on a Linux machine, reproduces
each conflict in a child process, and offers a fix that it has tested in the
same way. It covers OpenCL, Vulkan, CUDA, ROCm, LLVM and the math libraries,
and tells a packager what an update would break before it is installed.

%package hooks
Summary:        Run envaudit after each dnf transaction
Requires:       envaudit = %{version}-%{release}
Requires:       (libdnf5-plugin-actions if libdnf5)
Requires:       (python3-dnf-plugin-post-transaction-actions if python3-dnf)

%description hooks
Hooks for dnf5 and dnf4 that scan the system after a transaction and print a
line for each new fault, and a service that runs the full scan once after the
next boot.

%prep
%autosetup
# The cap only keeps start-up short, and must not hold back the distribution's typer.
sed -i -E 's/"(typer>=[0-9.]+),<[0-9.]+"/"\1"/' pyproject.toml
# The package is noarch, and works without the decoder.
sed -i '/"iced-x86/d' pyproject.toml

%generate_buildrequires
%pyproject_buildrequires

%build
%pyproject_wheel

%install
%pyproject_install
%pyproject_save_files -l envaudit
# The manual links into the source tree. Each link leads to the installed file, or becomes text if there is none.
sed -i -E \
    -e 's,\]\(\.\./(envaudit/|(probes/|kernels/)),](%{python3_sitelib}/envaudit/\2,g' \
    -e 's,\]\(\.\./packaging/(cluster|hooks|tmt),](../\1,g' \
    -e 's,\[([^]]*)\]\((LICENSE|\.\./(benchmarks|packaging|tests)/[^)]*)\),\1,g' \
    README.md docs/*.md
rm docs/write_rules.py
cd packaging
install -Dpm 0644 -t %{buildroot}%{_mandir}/man1 envaudit.1
install -Dpm 0644 completions/envaudit.bash %{buildroot}%{bash_completions_dir}/envaudit
install -Dpm 0644 -t %{buildroot}%{fish_completions_dir} completions/envaudit.fish
install -Dpm 0644 -t %{buildroot}%{zsh_completions_dir} completions/_envaudit
install -Dpm 0644 -t %{buildroot}%{_sysconfdir}/dnf/libdnf5-plugins/actions.d hooks/envaudit.actions
install -Dpm 0644 -t %{buildroot}%{_sysconfdir}/dnf/plugins/post-transaction-actions.d hooks/envaudit.action
install -Dpm 0644 -t %{buildroot}%{_unitdir} hooks/envaudit-boot.service
# Fedora's presets would leave the unit disabled. It starts only when its conditions say so.
install -d %{buildroot}%{_unitdir}/multi-user.target.wants
ln -s ../envaudit-boot.service %{buildroot}%{_unitdir}/multi-user.target.wants/
install -d %{buildroot}%{_sharedstatedir}/envaudit/hooks

%check
# One driver imports Triton, and only ever runs in an environment that has it.
%pyproject_check_import -e '*.__main__' -e '*.triton_kernels'
# The checkout's envaudit folder lacks the probes, and must not hide the installed one.
mv envaudit envaudit.source
# The other tests trace processes or download packages, which a build may not do.
%pytest tests/gate tests/sharing

%post hooks
%systemd_post envaudit-boot.service

%posttrans hooks
# dnf read its hooks before these were there, so the first baseline is taken here. The next boot completes it.
if [ "$1" -eq 1 ]; then
    timeout -k 2 60 %{_bindir}/envaudit hook --seconds 15 </dev/null || :
fi

%preun hooks
%systemd_preun envaudit-boot.service

%postun hooks
%systemd_postun envaudit-boot.service

%files -f %{pyproject_files}
%doc README.md CHANGELOG.md docs packaging/cluster packaging/hooks packaging/tmt
%{_bindir}/envaudit
%{_mandir}/man1/envaudit.1*
%{bash_completions_dir}/envaudit
%{fish_completions_dir}/envaudit.fish
%{zsh_completions_dir}/_envaudit
%dir %{_sharedstatedir}/envaudit

%files hooks
# Either dnf may be absent, so the folders of its plugin are shared with it.
%dir %{_sysconfdir}/dnf/libdnf5-plugins
%dir %{_sysconfdir}/dnf/libdnf5-plugins/actions.d
%dir %{_sysconfdir}/dnf/plugins
%dir %{_sysconfdir}/dnf/plugins/post-transaction-actions.d
%config(noreplace) %{_sysconfdir}/dnf/libdnf5-plugins/actions.d/envaudit.actions
%config(noreplace) %{_sysconfdir}/dnf/plugins/post-transaction-actions.d/envaudit.action
%{_unitdir}/envaudit-boot.service
%dir %{_unitdir}/multi-user.target.wants
%{_unitdir}/multi-user.target.wants/envaudit-boot.service
%dir %attr(0700,root,root) %{_sharedstatedir}/envaudit/hooks
# The saved reports lie in folders that are named at run time.
%ghost %attr(0600,root,root) %{_sharedstatedir}/envaudit/hooks/deployment
%ghost %attr(0600,root,root) %{_sharedstatedir}/envaudit/hooks/scan-after-boot

%changelog
%autochangelog
