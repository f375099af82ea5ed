//! Which of a user's credentials counts, plugins, and impersonation.

use std::os::unix::fs::symlink;

use super::{gateway::Gateway, *};

#[tokio::test]
async fn precedence_and_plugins() {
    let both = Comparison::new(scratch("kubeconfig-users"), member());
    let inline = member().api().account("default/inline").await;
    let other = member().api().account("default/otherwise").await;
    both.save("token", format!("{other}\n"));
    both.save("empty", "");
    let oidc = |token: &str| {
        let config = json!({"idp-issuer-url": both.server, "client-id": "test", "id-token": token});
        json!({"name": "oidc", "config": config})
    };
    for (case, user, expected) in [
        ("a file and a token", json!({"tokenFile": "token", "token": inline}), Same("otherwise")),
        ("a lost file and a token", json!({"tokenFile": "lost", "token": inline}), Same("inline")),
        (
            "an empty file and a token",
            json!({"tokenFile": "empty", "token": inline}),
            Same("inline"),
        ),
        ("a lost file", json!({"tokenFile": "lost"}), BothRefuse("tokenFile: cannot read")),
        ("a certificate and a token", admin_with(json!({"token": inline})), Same("admin")),
        (
            "a certificate and a password",
            admin_with(json!({"username": "a", "password": "b"})),
            Same("admin"),
        ),
        ("a stray key", json!({"client-key": "lost", "token": inline}), Same("inline")),
        (
            "no key",
            json!({"client-certificate": "admin.crt"}),
            BothRefuse("client-key: is missing"),
        ),
        ("a key twice", admin_with(json!({"client-key-data": "AAAA"})), BothRefuse("remove one")),
        ("nothing", json!({}), BothRefuse("has no credentials")),
        ("oidc", json!({"auth-provider": oidc(&other)}), Same("otherwise")),
        (
            "oidc and a token",
            json!({"auth-provider": oidc(&other), "token": inline}),
            Same("inline"),
        ),
        ("gcp", json!({"auth-provider": {"name": "gcp"}}), BothRefuse("use an exec plugin")),
    ] {
        both.user(case, user, expected).await;
    }

    let v1 = "client.authentication.k8s.io/v1";
    let printing = |version: &str, output: &str| json!({"exec": {"apiVersion": version, "command": "echo", "args": [output], "interactiveMode": "Never"}});
    let plugin = |version: &str, status: Value| {
        let output = json!({"apiVersion": version, "kind": "ExecCredential", "status": status});
        printing(version, &output.to_string())
    };
    let with = |field: &str, value: Value| {
        let mut user = plugin(v1, json!({"token": other}));
        let entry = if field == "token" { &mut user } else { &mut user["exec"] };
        entry[field] = value;
        user
    };
    let pair = json!({"clientCertificateData": both.read("admin.crt"), "clientKeyData": both.read("admin.key")});
    let stale = json!({"token": other, "expirationTimestamp": "2020-01-01T00:00:00Z"});
    let yaml = format!("apiVersion: {v1}\nkind: ExecCredential\nstatus:\n  token: {other}");
    symlink("/bin/sh", both.folder.join("sh")).unwrap();
    let scripted = json!({"exec": {
        "apiVersion": v1, "command": "./lost/../sh", "args": ["-c", "echo \"$ANSWER\""], "interactiveMode": "IfAvailable",
        "env": [{"name": "ANSWER", "value": "loses"}, {"name": "ANSWER", "value": yaml}],
    }});
    for (case, user, expected) in [
        ("a token", plugin(v1, json!({"token": other})), Same("otherwise")),
        ("v1beta1", plugin(&format!("{v1}beta1"), json!({"token": other})), Same("otherwise")),
        (
            "v1alpha1",
            plugin(&format!("{v1}alpha1"), json!({"token": other})),
            BothRefuse("v1 or v1beta1"),
        ),
        ("a certificate", plugin(v1, pair), Same("admin")),
        ("already expired", plugin(v1, stale), Same("otherwise")),
        ("YAML from a relative command", scripted, Same("otherwise")),
        ("beside a token", with("token", json!(inline)), Same("inline")),
        ("beside a certificate", admin_with(with("command", json!("false"))), Same("admin")),
        ("fails", with("command", json!("false")), BothRefuse("exec plugin false failed")),
        (
            "needs a terminal",
            with("interactiveMode", json!("Always")),
            BothRefuse("needs a terminal"),
        ),
        ("chatter", printing(v1, &format!("Welcome\n{yaml}")), BothRefuse("all else to stderr")),
        ("gives nothing", plugin(v1, json!({})), BothRefuse("neither a token nor a certificate")),
    ] {
        both.user(&format!("a plugin: {case}"), user, expected).await;
    }
    both.conclude();
}

#[tokio::test]
async fn impersonation_with_and_without_tls() {
    let both = Comparison::new(scratch("kubeconfig-impersonation"), member());
    let proxy = Gateway::plain(member()).await;
    let everything = json!({
        "as": "Zoë B", "as-uid": "7", "as-groups": ["one", "two, three"],
        "as-user-extra": {"Example.com/a b%": ["1", "2"], "scope": ["x"]},
    });
    for server in [&both.server, &proxy.url] {
        for (fields, expected) in [
            (json!({}), Same("admin")),
            (json!({"as": "system:serviceaccount:default:someone"}), Same(":someone")),
            (everything.clone(), Same("Zoë B")),
            (json!({"as-groups": ["one"]}), BothRefuse("as: is missing")),
            (json!({"as-uid": "7"}), BothRefuse("as: is missing")),
            (json!({"as": " "}), OnlyKubectl("as: is blank")),
        ] {
            let case = format!("{fields} at {server}");
            both.entries(&case, json!({"server": server}), admin_with(fields), expected).await;
        }
    }
    let unusable = json!({"as": "someone", "tokenFile": "lost", "auth-provider": {"name": "gcp"}});
    let cluster = json!({"server": proxy.url, "certificate-authority": "admin.key"});
    both.entries("http needs no credentials", cluster, unusable, Same("someone")).await;
    let bare = json!({"server": proxy.url.replace("http://", ""), "certificate-authority": null});
    both.entries("no scheme", bare, json!({"as": "someone"}), Same("someone")).await;
    both.conclude();
}
