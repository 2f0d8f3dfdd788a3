package frontdoor

import (
	"context"
	"fmt"
	"time"

	"github.com/libdns/libdns"
	"github.com/miekg/dns"
)

// RFC2136 is a libdns provider that writes TXT records by dynamic updates, as BIND, Knot and
// PowerDNS take them.
type RFC2136 struct {
	// Server is the host and port of the zone's primary.
	Server string
	// KeyName, Algorithm and Secret are the TSIG key, with the names in canonical form and the secret in base64.
	KeyName, Algorithm, Secret string
}

// AppendRecords adds records to a zone.
func (p RFC2136) AppendRecords(ctx context.Context, zone string, records []libdns.Record) ([]libdns.Record, error) {
	return records, p.update(ctx, zone, records, (*dns.Msg).Insert)
}

// DeleteRecords removes exactly these records, and leaves any others of their names.
func (p RFC2136) DeleteRecords(ctx context.Context, zone string, records []libdns.Record) ([]libdns.Record, error) {
	return records, p.update(ctx, zone, records, (*dns.Msg).Remove)
}

func (p RFC2136) update(ctx context.Context, zone string, records []libdns.Record, change func(*dns.Msg, []dns.RR)) error {
	const allowedSkew = 300 // seconds, as RFC 8945 advises
	request := new(dns.Msg).SetUpdate(zone)
	for _, record := range records {
		r := record.RR()
		header := dns.RR_Header{Name: libdns.AbsoluteName(r.Name, zone), Rrtype: dns.TypeTXT, Ttl: uint32(r.TTL.Seconds())}
		change(request, []dns.RR{&dns.TXT{Hdr: header, Txt: []string{r.Data}}})
	}
	request.SetTsig(p.KeyName, p.Algorithm, allowedSkew, time.Now().Unix())
	client := dns.Client{Net: "tcp", Timeout: 30 * time.Second, TsigSecret: map[string]string{p.KeyName: p.Secret}}
	reply, _, err := client.ExchangeContext(ctx, request, p.Server)
	if reply != nil && reply.Rcode != dns.RcodeSuccess {
		return fmt.Errorf("%s refused the update with %s", p.Server, dns.RcodeToString[reply.Rcode])
	}
	return err
}
