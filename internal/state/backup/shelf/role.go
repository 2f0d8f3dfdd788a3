package shelf

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/minio/minio-go/v7/pkg/credentials"
)

// roleTimeout ends the wait for a metadata service on a host that has none.
const roleTimeout = 10 * time.Second

// credentials returns the keys, or without any, the role of the pod, container or instance.
func (s S3) credentials() (*credentials.Credentials, error) {
	switch {
	case s.AccessKey != "" && s.SecretKey != "":
		return credentials.NewStaticV4(s.AccessKey, s.SecretKey, s.SessionToken), nil
	case s.AccessKey != "" || s.SecretKey != "":
		return nil, errors.New("S3 needs both an access key and a secret key (AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY), or neither for a role")
	}
	// A proxy would answer with its own host's role, or not at all.
	r := &role{IAM: credentials.IAM{Region: s.Region, Client: &http.Client{Timeout: roleTimeout, Transport: &http.Transport{DisableKeepAlives: true}}}}
	// The library picks the source in this order, but has one Endpoint for all and reads no variable for it.
	switch {
	case os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE") != "":
		r.Endpoint, r.Client.Transport = os.Getenv("AWS_ENDPOINT_URL_STS"), http.DefaultTransport
	case cmp.Or(os.Getenv("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"), os.Getenv("AWS_CONTAINER_CREDENTIALS_FULL_URI")) != "":
	default:
		r.Endpoint = strings.TrimSuffix(os.Getenv("AWS_EC2_METADATA_SERVICE_ENDPOINT"), "/")
		r.disabled = strings.EqualFold(os.Getenv("AWS_EC2_METADATA_DISABLED"), "true")
	}
	return credentials.New(r), nil
}

// role says why it has no credentials, where the library's chain would go on anonymously.
type role struct {
	credentials.IAM
	disabled bool
}

func (r *role) Retrieve() (credentials.Value, error) { return r.RetrieveWithCredContext(nil) }

func (r *role) RetrieveWithCredContext(caller *credentials.CredContext) (value credentials.Value, err error) {
	if r.disabled {
		err = errors.New("AWS_EC2_METADATA_DISABLED is set")
	} else if value, err = r.IAM.RetrieveWithCredContext(caller); err == nil {
		return value, nil
	}
	return value, fmt.Errorf("S3 has no keys, and no role could be had (%w); set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give this host a role", err)
}
