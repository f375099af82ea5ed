//! For each way in which a dial fails: the step, the cause and the fix.

use jiff::Timestamp;
use towline_connect::{LinkError, Passed, Route, Trace};

use super::{Check, route::read};

pub(super) fn of_dial(error: &LinkError, route: &Route, trace: &Trace) -> Check {
    let server = route.server.endpoint();
    let is_connected = trace.passed.iter().any(|(step, _)| matches!(step, Passed::Tcp(_)));
    let scheme = "Check the scheme and the port in proxy-url: http://, https:// or socks5://.";
    let (name, fix): (_, String) = match error {
        LinkError::ProxyVariable { variable, .. } => ("proxy", format!("Correct {variable} in this shell, or unset it.")),
        LinkError::Credentials(_) | LinkError::Request(_) => ("credentials", "Correct the kubeconfig's user, or log in again if it runs a plugin.".into()),
        LinkError::ProxyNotFound { .. } => ("name lookup", "Check the proxy's host name, and that this machine's DNS knows it.".into()),
        LinkError::ServerNotFound { .. } => ("name lookup", "Check the server's host name. If only a proxy can resolve it, add proxy-url to the kubeconfig's cluster.".into()),
        LinkError::ProxyRefused { proxy } => ("TCP", format!("Nothing listens on port {}. Start the proxy, or correct the port in proxy-url.", proxy.endpoint().port)),
        LinkError::ProxyUnreachable { .. } if is_connected => ("TLS to the proxy", scheme.into()),
        LinkError::ProxyUnreachable { .. } => ("TCP", "Check the proxy's address, and any firewall or VPN between here and there.".into()),
        LinkError::ServerUnreachable { .. } => ("TCP", "Check that the API server runs at that address. If only a proxy reaches it, add proxy-url to the kubeconfig's cluster.".into()),
        LinkError::ProxyCertificate { cause, .. } if cause.contains("unknown authority") => {
            ("TLS to the proxy", "Append the proxy's CA to the kubeconfig's CA bundle. For an agent, pass --proxy-ca-file to towline join.".into())
        }
        LinkError::ProxyCertificate { .. } => ("TLS to the proxy", "Have the proxy's certificate issued again, for the host that proxy-url names.".into()),
        LinkError::ProxyLoginMissing { .. } => ("proxy login", "Put them in proxy-url, as http://USER:PASSWORD@HOST:PORT.".into()),
        LinkError::ProxyLoginRejected { .. } => ("proxy login", "Correct them in proxy-url, and write any % as %25. NTLM and Kerberos logins are not supported.".into()),
        LinkError::ConnectDenied { answer, .. } if is_by_rule(answer) => {
            ("CONNECT", format!("Have the proxy allow CONNECT to {} on port {}. Squid allows only 443 unless SSL_ports lists more.", server.host, server.port))
        }
        LinkError::ConnectDenied { .. } => ("CONNECT", format!("The proxy could not reach {server}. Check that address, and that the API server runs.")),
        LinkError::ProxyExchange { .. } => ("CONNECT", format!("{scheme} If they are right, the proxy is stuck or cannot reach {server}.")),
        LinkError::ServerCertificate { cause, .. } => return untrusted(error, cause, trace),
        LinkError::ServerHandshake { .. } => ("TLS to the server", format!("Check that {server} is an API server's HTTPS port, and that nothing on the way cuts TLS off.")),
        LinkError::ConnectionLost { .. } | LinkError::Deadline { .. } | LinkError::Answer { .. } => {
            ("HTTP", "The server takes connections and does not answer. Check its health, and any load balancer before it.".into())
        }
    };
    Check::failed(name, error.to_string(), fix)
}

fn is_by_rule(answer: &str) -> bool {
    answer.starts_with('4') || answer.contains("not allowed")
}

fn untrusted(error: &LinkError, cause: &str, trace: &Trace) -> Check {
    let name = "TLS to the server";
    let leaf = trace.peer.as_ref().and_then(|peer| read(&peer.certificate));
    let issuer = leaf.as_ref().map_or("an unknown authority", |leaf| &leaf.issuer);
    let is_stand_in = trace.drops_certificates();
    let (is_unknown, now) = (cause.contains("unknown authority"), Timestamp::now());
    match (&trace.proxy, &leaf) {
        (_, Some(leaf)) if !(leaf.not_before..leaf.not_after).contains(&now) => Check::failed(
            name,
            format!(
                "the server's certificate is valid from {:.0} to {:.0}, and it is now {now:.0}",
                leaf.not_before, leaf.not_after
            ),
            "If this machine's clock is right, have that certificate issued again.",
        ),
        (Some(proxy), _) if is_unknown && is_stand_in => Check::failed(
            name,
            format!(
                "proxy {proxy} seems to intercept TLS: the certificate is issued by {issuer}, and unlike an API server, its holder asks for none of ours"
            ),
            "Have the proxy pass this server through uninspected. Trusting its CA is not enough, since it cannot pass on a client certificate.",
        ),
        _ if is_unknown => Check::failed(
            name,
            format!(
                "the server's certificate is issued by {issuer}, and no CA in the kubeconfig vouches for it"
            ),
            "Put this cluster's CA in certificate-authority-data. If it is there, the address leads to another cluster, or the cluster was made anew.",
        ),
        _ if cause.contains("not valid for name") => Check::failed(
            name,
            error.to_string(),
            "Set tls-server-name to one of those names, or add this one to the server's certificate.",
        ),
        _ => Check::failed(name, error.to_string(), "Have the server's certificate issued again."),
    }
}
