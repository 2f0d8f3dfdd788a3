package sim

import (
	"context"
	"net/netip"
	"path"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/internal/sim/wglink"
)

const (
	roleAdmin        = "os:admin"
	roleOperator     = "os:operator"
	roleReader       = "os:reader"
	roleBackup       = "os:etcd:backup"
	roleImpersonator = "os:impersonator"
)

var (
	readerMethods = strings.Fields("Version Hostname SystemStat Memory Logs Dmesg Events ServiceList EtcdMemberList EtcdStatus EtcdAlarmList Disks Get List Watch TimeCheck")
	// methodsOfRole leaves out os:admin, which may call anything.
	methodsOfRole = map[string][]string{
		roleReader:   readerMethods,
		roleOperator: slices.Concat(readerMethods, strings.Fields("Reboot Shutdown ServiceStart ServiceStop ServiceRestart ImagePull Pull EtcdSnapshot")),
		roleBackup:   strings.Fields("EtcdSnapshot EtcdMemberList EtcdStatus EtcdAlarmList"),
	}

	// What the separate maintenance server has for anyone, and for os:admin.
	maintenanceMethods      = strings.Fields("ApplyConfiguration Disks Get List Watch Create Update Destroy")
	maintenanceAdminMethods = strings.Fields("Version MetaWrite MetaDelete Upgrade Reset BlockDeviceWipe")
)

var errNotAuthorized = status.Error(codes.PermissionDenied, "not authorized")

type rolesKey struct{}

func isAdmin(ctx context.Context) bool {
	roles, _ := ctx.Value(rolesKey{}).([]string)
	return slices.Contains(roles, roleAdmin)
}

func (a *api) rolesOf(ctx context.Context) []string {
	from, ok := peer.FromContext(ctx)
	if !ok {
		return nil
	}
	if a.maintenance {
		if addr, err := netip.ParseAddrPort(from.Addr.String()); err == nil && wglink.IsLinkAddress(addr.Addr()) {
			return []string{roleAdmin}
		}
		return []string{roleReader}
	}
	var rbac bool
	if a.boot.locked(func() { rbac = a.boot.rbac() }); !rbac {
		return []string{roleAdmin}
	}
	info, ok := from.AuthInfo.(credentials.TLSInfo)
	if !ok {
		return nil
	}
	roles := info.State.PeerCertificates[0].Subject.Organization
	if asked := metadata.ValueFromIncomingContext(ctx, "talos-role"); len(asked) > 0 && slices.Contains(roles, roleImpersonator) {
		return asked
	}
	return roles
}

// rbac is locked.
func (b *boot) rbac() bool {
	enabled := b.active.Complete() && b.active.Machine.Features.RBAC
	return b.minor() >= 12 || enabled
}

func (a *api) authorize(c *call) error {
	method, admin := path.Base(c.method), isAdmin(c.ctx)
	switch {
	case a.limited():
		allowedAsAdmin := admin && slices.Contains(maintenanceAdminMethods, method)
		if slices.Contains(maintenanceMethods, method) || allowedAsAdmin {
			return nil
		}
		return status.Error(codes.Unimplemented, "a machine in maintenance does not offer this call")
	case admin, a.maintenance && method == "ApplyConfiguration":
		return nil
	case slices.ContainsFunc(c.roles, func(role string) bool { return slices.Contains(methodsOfRole[role], method) }):
		return nil
	}
	return errNotAuthorized
}
