package shelf

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"
)

// partSize is also the memory that an upload takes. S3 allows 10,000 parts.
const partSize = 16 << 20

// S3 says where a bucket is and how to get in.
type S3 struct {
	// Endpoint is a URL. Without one, the bucket is Amazon's.
	Endpoint, Region, Bucket, Prefix string
	// Without keys, the role of the pod, container or instance is used.
	AccessKey, SecretKey, SessionToken string
}

// parseS3 reads s3://BUCKET/PREFIX?endpoint=URL&region=NAME, and AWS's variables for the rest.
func parseS3(location string) (S3, error) {
	u, err := url.Parse(location)
	if err != nil || u.Host == "" || u.User != nil {
		return S3{}, errors.New("write it as s3://BUCKET/PREFIX?endpoint=URL&region=NAME, with the keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	}
	query := u.Query()
	for key := range query {
		if key != "endpoint" && key != "region" {
			return S3{}, fmt.Errorf("an s3:// URL takes endpoint and region, not %.40q", key)
		}
	}
	return S3{
		Bucket: u.Host, Prefix: u.Path,
		Endpoint: cmp.Or(query.Get("endpoint"), os.Getenv("AWS_ENDPOINT_URL")), Region: cmp.Or(query.Get("region"), os.Getenv("AWS_REGION")),
		AccessKey: os.Getenv("AWS_ACCESS_KEY_ID"), SecretKey: os.Getenv("AWS_SECRET_ACCESS_KEY"), SessionToken: os.Getenv("AWS_SESSION_TOKEN"),
	}, nil
}

type bucket struct {
	client       *minio.Client
	name, prefix string
}

// OpenS3 returns the shelf in a bucket. It contacts nothing yet, and asks no one for credentials.
func OpenS3(s S3) (Shelf, error) {
	endpoint, err := url.Parse(cmp.Or(s.Endpoint, "https://s3.amazonaws.com"))
	if err != nil || endpoint.Host == "" || !slices.Contains([]string{"https", "http"}, endpoint.Scheme) {
		return nil, errors.New("the S3 endpoint must be a URL, such as https://s3.example.com")
	}
	if err := s3utils.CheckValidBucketName(s.Bucket); err != nil {
		return nil, fmt.Errorf("the S3 bucket: %w", err)
	}
	if strings.Trim(endpoint.Path, "/") != "" || endpoint.User != nil {
		return nil, errors.New("the S3 endpoint takes no path and no password; give the bucket and the keys apart from it")
	}
	creds, err := s.credentials()
	if err != nil {
		return nil, err
	}
	client, err := minio.New(endpoint.Host, &minio.Options{Creds: creds, Secure: endpoint.Scheme == "https", Region: s.Region, MaxRetries: 3})
	return bucket{client, s.Bucket, strings.Trim(s.Prefix, "/")}, err
}

func (b bucket) String() string { return "s3://" + path.Join(b.name, b.prefix) }

func (b bucket) key(name string) string {
	return strings.TrimPrefix(path.Join(b.prefix, path.Clean("/"+name)), "/")
}

func (b bucket) Put(ctx context.Context, name string, write func(io.Writer) error) error {
	r, w := io.Pipe()
	written := make(chan error, 1)
	go func() {
		err := write(w)
		if err != nil {
			// The uploader takes an unexpected EOF for the last part, so the cause is not passed to it.
			w.CloseWithError(errors.New("the upload was called off"))
		}
		w.Close()
		written <- err
	}()
	// Object Lock demands a checksum on each part, and MD5 is the one that every S3 server takes.
	_, err := b.client.PutObject(ctx, b.name, b.key(name), r, -1, minio.PutObjectOptions{PartSize: partSize, SendContentMd5: true})
	r.CloseWithError(err)
	return cmp.Or(<-written, err)
}

func (b bucket) Get(ctx context.Context, name string) (io.ReadCloser, error) {
	if b.key(name) == "" {
		return nil, fs.ErrNotExist
	}
	body, _, _, err := minio.Core{Client: b.client}.GetObject(ctx, b.name, b.key(name), minio.GetObjectOptions{})
	if minio.ToErrorResponse(err).Code == minio.NoSuchKey {
		return nil, fmt.Errorf("%s: %w", name, fs.ErrNotExist)
	}
	return body, err
}

// Delete names no version, so a bucket with versions keeps what its owner wants it to.
func (b bucket) Delete(ctx context.Context, name string) error {
	err := b.client.RemoveObject(ctx, b.name, b.key(name), minio.RemoveObjectOptions{})
	if refusal := minio.ToErrorResponse(err); refusal.Code == minio.AccessDenied || refusal.StatusCode == http.StatusConflict {
		return fmt.Errorf("%w: %w", ErrLocked, err)
	}
	return err
}

func (b bucket) List(ctx context.Context, folder string) (files []Item, folders []string, err error) {
	prefix := strings.TrimPrefix(b.key(folder)+"/", "/")
	for object := range b.client.ListObjectsIter(ctx, b.name, minio.ListObjectsOptions{Prefix: prefix}) {
		switch name := path.Join(folder, path.Base(object.Key)); {
		case object.Err != nil:
			return nil, nil, object.Err
		case object.Key == prefix: // some tools mark a folder with an empty object
		case strings.HasSuffix(object.Key, "/"):
			folders = append(folders, name)
		default:
			files = append(files, Item{Name: name, Size: object.Size})
		}
	}
	return files, folders, ctx.Err()
}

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
