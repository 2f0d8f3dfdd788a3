"""A SAML identity provider made of pysaml2, which signs with xmlsec1.

Prints its metadata as a JSON string. Then, for each JSON line that describes a login, prints the
address of the consumer and the response for it. Arguments: URL, certificate file, key file.
"""
import json
import sys
from functools import partial

from saml2 import BINDING_HTTP_REDIRECT, config, entity, metadata, saml, server, sigver, xmldsig

url, cert, key = sys.argv[1:]
# pysaml2 has no setting for its cipher, and Roost refuses its default, 3DES.
entity.pre_encryption_part = partial(sigver.pre_encryption_part, msg_enc="http://www.w3.org/2009/xmlenc11#aes256-gcm")


def settings(**more):
    idp = {"endpoints": {"single_sign_on_service": [(url + "/sso", BINDING_HTTP_REDIRECT)]}}
    return config.IdPConfig().load(
        {"entityid": url, "cert_file": cert, "key_file": key, "service": {"idp": idp}, **more})


def answer(login):
    idp = server.Server(config=settings(metadata={"inline": [login["Metadata"]]}))
    idp.sec.encrypt_assertion = partial(idp.sec.encrypt_assertion, key_type="aes-256")
    query = {name: values[0] for name, values in login["Query"].items()}
    request = idp.parse_authn_request(query["SAMLRequest"], BINDING_HTTP_REDIRECT).message
    for trusted in idp.metadata.certs(request.issuer.text, "spsso", "signing"):
        if not sigver.verify_redirect_signature(query, idp.sec.sec_backend, trusted):
            raise ValueError("the request's signature is wrong")
    to = idp.response_args(request)
    response = idp.create_authn_response(
        login["Attributes"] or {},
        name_id=saml.NameID(format=saml.NAMEID_FORMAT_PERSISTENT, text=login["NameID"]),
        authn={"class_ref": saml.AUTHN_PASSWORD, "authn_auth": url},
        sign_assertion=not login["Unsigned"], encrypt_assertion=login["Encrypted"],
        sign_alg=xmldsig.SIG_RSA_SHA256, digest_alg=xmldsig.DIGEST_SHA256, **to)
    return [to["destination"], str(response)]


print(json.dumps(str(metadata.entity_descriptor(settings()))), flush=True)
for line in sys.stdin:
    print(json.dumps(answer(json.loads(line))), flush=True)
