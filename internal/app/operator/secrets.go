package operator

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	kube "sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/internal/app/operator/v1alpha1"
)

const (
	// kubeconfigKey is where Flux looks by default.
	kubeconfigKey = "value"
	tokenUser     = "flux-admin"

	annotationOwner = prefix + "owner"
	annotationToken = prefix + "token"
	// annotationOldToken keeps the token before it alive, for readers that have not caught up.
	annotationOldToken = prefix + "previous-token"
	annotationExpires  = prefix + "expires"
)

// tokenGroups end with one that marks the operator's tokens, so that it revokes no other.
var tokenGroups = []string{"system:masters", programName}

func (p *pass) kubeconfigKey() kube.ObjectKey {
	return kube.ObjectKey{Namespace: p.KubeconfigNamespace, Name: p.cluster.Name + "-kubeconfig"}
}

func (p *pass) argoKey() kube.ObjectKey {
	return kube.ObjectKey{Namespace: p.ArgoCDNamespace, Name: p.cluster.Name + "-argocd"}
}

func (p *pass) syncSecrets(ctx context.Context, seen *observed) error {
	secret, err := p.readSecret(ctx, p.kubeconfigKey())
	if err == nil && secret.UID == "" && !seen.status.GetKubernetesAPIReady() {
		p.set(condition(v1alpha1.KubeconfigReady, false, "NoAPI", "the cluster's Kubernetes API does not answer yet"))
		return nil
	}
	if err == nil {
		err = p.renewToken(ctx, secret)
	}
	if err == nil && p.ArgoCDClusters {
		err = p.writeArgoSecret(ctx, secret.Data[kubeconfigKey])
	}
	if err != nil {
		p.set(condition(v1alpha1.KubeconfigReady, false, "Error", err.Error()))
		return err
	}
	p.set(condition(v1alpha1.KubeconfigReady, true, "Written", fmt.Sprintf("Secret %s works until %s", p.kubeconfigKey(), secret.Annotations[annotationExpires])))
	return nil
}

var errForeignSecret = errors.New("is not the operator's; delete it, and the operator writes its own")

// readSecret returns a Secret without a UID if there is none yet.
func (p *pass) readSecret(ctx context.Context, key kube.ObjectKey) (*corev1.Secret, error) {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}}
	if err := p.live.Get(ctx, key, secret); err != nil {
		return secret, kube.IgnoreNotFound(err)
	}
	if secret.Labels[labelManagedBy] != programName || secret.Labels[labelCluster] != p.cluster.Name {
		return nil, fmt.Errorf("the Secret %s %w", key, errForeignSecret)
	}
	return secret, nil
}

// writeSecret stores secret if it differs from before. Owner references cannot cross namespaces.
func (p *pass) writeSecret(ctx context.Context, before, secret *corev1.Secret) error {
	metav1.SetMetaDataLabel(&secret.ObjectMeta, labelManagedBy, programName)
	metav1.SetMetaDataLabel(&secret.ObjectMeta, labelCluster, p.cluster.Name)
	metav1.SetMetaDataAnnotation(&secret.ObjectMeta, annotationOwner, string(p.manager))
	return p.store(ctx, before, secret)
}

// renewToken gives the Secret a new token if its own is gone, revoked or two thirds spent.
func (p *pass) renewToken(ctx context.Context, secret *corev1.Secret) error {
	tokens, err := p.roost.Kubernetes().ListTokens(ctx, p.cluster.Name)
	if err != nil {
		return err
	}
	var renewAt time.Time
	for _, token := range tokens {
		switch created := token.Created.AsTime(); {
		case token.Id == secret.Annotations[annotationToken]:
			if len(secret.Data[kubeconfigKey]) > 0 {
				renewAt = created.Add(token.Expires.AsTime().Sub(created) / 3 * 2)
			}
		case token.Id != secret.Annotations[annotationOldToken] && slices.Equal(token.Groups, tokenGroups):
			// Its Secret was deleted, or a crash came before it was written.
			if err := p.roost.Kubernetes().RevokeToken(ctx, token.Id); err != nil && !client.IsNotFound(err) {
				return err
			}
		}
	}
	before := secret.DeepCopy()
	if p.now.Before(renewAt) {
		p.lookAgain(renewAt)
		return p.writeSecret(ctx, before, secret)
	}
	issued, err := p.roost.Kubernetes().CreateToken(ctx, p.cluster.Name, client.KubeTokenOptions{User: tokenUser, Groups: tokenGroups, Lifetime: p.KubeconfigLifetime})
	if err != nil {
		return err
	}
	expires := issued.Expires.UTC().Format(time.RFC3339)
	metav1.SetMetaDataAnnotation(&secret.ObjectMeta, annotationOldToken, before.Annotations[annotationToken])
	secret.Annotations[annotationToken], secret.Annotations[annotationExpires] = issued.TokenID, expires
	secret.Data = map[string][]byte{kubeconfigKey: issued.Data}
	if err := p.writeSecret(ctx, before, secret); err != nil {
		return err
	}
	p.lookAgain(p.now.Add(p.KubeconfigLifetime / 3 * 2))
	p.event(p.cluster, corev1.EventTypeNormal, "KubeconfigWritten", fmt.Sprintf("Secret %s has a new token, until %s", p.kubeconfigKey(), expires))
	return nil
}

// argoConfig is the config key of Argo CD's cluster Secret.
type argoConfig struct {
	BearerToken string `json:"bearerToken"`
	TLS         struct {
		CAData     []byte `json:"caData,omitempty"`
		ServerName string `json:"serverName,omitempty"`
	} `json:"tlsClientConfig"`
}

func (p *pass) writeArgoSecret(ctx context.Context, kubeconfig []byte) error {
	access, err := clientcmd.RESTConfigFromKubeConfig(kubeconfig)
	if err != nil {
		return fmt.Errorf("the Secret %s holds no kubeconfig (%w); delete it, and the operator writes it again", p.kubeconfigKey(), err)
	}
	config := argoConfig{BearerToken: access.BearerToken}
	config.TLS.CAData, config.TLS.ServerName = access.CAData, access.ServerName
	encoded, err := json.Marshal(config)
	if err != nil {
		return err
	}
	before, err := p.readSecret(ctx, p.argoKey())
	if err != nil {
		return err
	}
	secret := before.DeepCopy()
	metav1.SetMetaDataLabel(&secret.ObjectMeta, "argocd.argoproj.io/secret-type", "cluster")
	if secret.Data == nil {
		secret.Data = map[string][]byte{}
	}
	// Argo CD keeps keys of its own here, such as the project.
	secret.Data["name"], secret.Data["server"], secret.Data["config"] = []byte(p.cluster.Name), []byte(access.Host), encoded
	return p.writeSecret(ctx, before, secret)
}

func (p *pass) removeSecrets(ctx context.Context) error {
	keys := []kube.ObjectKey{p.kubeconfigKey()}
	if p.ArgoCDClusters {
		keys = append(keys, p.argoKey())
	}
	for _, key := range keys {
		secret, err := p.readSecret(ctx, key)
		if err == nil && secret.Annotations[annotationOwner] == string(p.manager) {
			err = kube.IgnoreNotFound(p.kube.Delete(ctx, secret, kube.Preconditions{UID: &secret.UID}))
		}
		if err != nil && !errors.Is(err, errForeignSecret) {
			return err
		}
	}
	return nil
}
