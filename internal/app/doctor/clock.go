package doctor

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/beevik/ntp"
)

const (
	talosTimeServer = "time.cloudflare.com"
	ntpPort         = "123"
	// maxSkew is far above the error of a Date header, and well below what certificates forgive.
	maxSkew = 2 * time.Minute
)

// serverClock is what the server shows of its time to anyone. Either part may be missing.
type serverClock struct {
	certificate *x509.Certificate
	known       bool
	offset      time.Duration
}

// checkTime sets the machine's clock as Talos would, and holds it against the server's clock and
// certificate. If the server cannot be reached, the later checks say why.
func (e *exam) checkTime(ctx context.Context) Result {
	var server serverClock
	var probe sync.WaitGroup
	probe.Go(func() { server = e.readServerClock(ctx) })
	source, offset, err := e.syncClock(ctx)
	probe.Wait()
	if err != nil {
		return failed("cannot get the time from %s: %s", source, e.cause(err)).
			withFix("name a time server at the site in ip= or a TimeSyncConfig, or with --ntp-server if DHCP offers one; " +
				"NTP cannot pass a proxy, and Talos waits for it forever")
	}
	e.clockOffset = offset

	const wrongClock = "correct whichever clock is wrong; a machine refuses certificates that are not valid by its own"
	now, certificate := e.now(), server.certificate
	switch {
	case server.known && (offset-server.offset).Abs() > maxSkew:
		return failed("%s is %s Roost's clock", source, describeSkew(offset-server.offset)).withFix(wrongClock)
	case certificate != nil && now.After(certificate.NotAfter):
		return failed("by %s, Roost's certificate expired at %s", source, certificate.NotAfter.Format(time.RFC3339)).
			withFix("renew the certificate")
	case certificate != nil && now.Before(certificate.NotBefore):
		return failed("by %s, Roost's certificate is not valid until %s", source, certificate.NotBefore.Format(time.RFC3339)).
			withFix(wrongClock)
	case offset.Abs() > maxSkew:
		return noted("this host's clock is %s %s, which a machine would follow", describeSkew(-offset), source).
			withFix("set this host's clock")
	case !server.known:
		return passed("%s gives the time; Roost's clock could not be read", source)
	}
	return passed("%s agrees with Roost's clock", source)
}

// now is the time on the machine's clock.
func (e *exam) now() time.Time { return time.Now().Add(e.clockOffset) }

func describeSkew(skew time.Duration) string {
	if skew < 0 {
		return fmt.Sprint(skew.Abs().Round(time.Second), " behind")
	}
	return fmt.Sprint(skew.Round(time.Second), " ahead of")
}

// syncClock returns where the machine gets its time, and how far that is ahead of this host.
func (m *machine) syncClock(ctx context.Context) (source string, offset time.Duration, err error) {
	if m.withoutNTP {
		return "this host's clock (the arguments use no NTP)", 0, nil
	}
	servers, remark := m.ntpServers, ""
	if len(servers) == 0 {
		servers, remark = []string{talosTimeServer}, " (Talos's default)"
	}
	// Twice, since one lost datagram is no fault.
	source, err = firstToWork(ctx, slices.Repeat(servers, 2), func(ctx context.Context, server string) error {
		deadline, _ := ctx.Deadline()
		reply, err := ntp.QueryWithOptions(withPort(server, ntpPort), ntp.QueryOptions{
			Timeout: time.Until(deadline),
			Dialer:  func(_, address string) (net.Conn, error) { return m.dialDirect(ctx, "udp", address) },
		})
		if err != nil {
			return orTimeout(ctx, err)
		}
		offset = reply.ClockOffset
		return reply.Validate()
	})
	if err != nil {
		source = strings.Join(servers, " or ")
	}
	return "the time server " + source + remark, offset, err
}

func (e *exam) readServerClock(ctx context.Context) (clock serverClock) {
	page := url.URL{Scheme: "https", Host: e.endpoint(), Path: "/healthz"}
	if e.plaintext {
		page.Scheme = "http"
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, page.String(), nil)
	if err != nil {
		return clock
	}
	address := e.addresses[0]
	transport := &http.Transport{
		DialContext: func(context.Context, string, string) (net.Conn, error) { return e.dial(ctx, address) },
		// A wrong clock is what makes verification fail, and this request holds no secret.
		TLSClientConfig:   &tls.Config{InsecureSkipVerify: true},
		ForceAttemptHTTP2: true, DisableKeepAlives: true,
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return clock
	}
	defer response.Body.Close()
	if response.TLS != nil {
		clock.certificate = response.TLS.PeerCertificates[0]
	}
	if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
		clock.known, clock.offset = true, time.Until(date)
	}
	return clock
}
