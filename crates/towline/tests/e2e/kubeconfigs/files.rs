//! How a file is written, where it lies, and how several are merged.

use std::os::unix::fs::symlink;

use super::*;

/// It ends within the user, so that a case can add to that.
fn in_yaml(both: &Comparison) -> String {
    format!(
        "current-context: main\n\
         contexts:\n- name: main\n  context: {{cluster: main, user: main}}\n\
         clusters:\n- name: main\n  cluster:\n    server: {}\n    certificate-authority: ca.crt\n\
         users:\n- name: main\n  user:\n    client-certificate: admin.crt\n    client-key: admin.key\n    as: first\n",
        both.server
    )
}

#[tokio::test]
async fn repeated_keys_and_other_yaml() {
    let both = Comparison::new(scratch("kubeconfig-yaml"), member());
    let first = in_yaml(&both);
    let second = first.replace("first", "second");
    let admin = admin_with(json!({}));
    let in_json = both.kubeconfig(json!({}), admin_with(json!({"as": "second"})));
    for (case, contents, expected) in [
        ("a field twice", format!("{first}    as: second\n"), Same("second")),
        ("a mapping twice", format!("{first}  user: {admin}\n"), Same("admin")),
        ("two files in one", format!("{first}{second}"), Same("second")),
        (
            "a field twice in JSON",
            in_json.replace("\"as\"", "\"as\":\"first\",\"as\""),
            Same("second"),
        ),
        (
            "a name twice",
            format!("{first}- {{name: main, user: {admin}}}\n"),
            BothRefuse("remove or rename one"),
        ),
        ("two documents", format!("{first}---\n{second}"), Same("first")),
        ("a broken second document", format!("{first}---\nusers: {{{{\n"), Same("first")),
        ("a second document of another kind", format!("{first}---\nusers: 3\n"), Same("first")),
        ("a merge key last", format!("{first}    <<: [{{as: one}}, {{as: two}}]\n"), Same("one")),
        (
            "a merge key first",
            first.replace("as: first", "<<: {as: merged}\n    as: own"),
            Same("own"),
        ),
        ("a merge key", first.replace("as: first", "<<: {as: merged}"), Same("merged")),
        (
            "an anchor",
            format!("x: &who anchored\n{}", first.replace("first", "*who")),
            Same("anchored"),
        ),
        ("a tag", first.replace("first", "!own tagged"), Same("tagged")),
        ("unknown fields", format!("{first}    As: second\n  cluster: 3\n1: 2\n"), Same("first")),
        (
            "empty values",
            format!("{first}    token:\n    as-groups: []\n-\npreferences:\n"),
            Same("first"),
        ),
        (
            "an unused entry that is wrong",
            format!("{first}- {{name: x, user: {{exec: {{}}}}}}\n"),
            Same("first"),
        ),
        (
            "a byte order mark and CRLF",
            format!("\u{feff}{}", first.replace('\n', "\r\n")),
            Same("first"),
        ),
        ("no names", first.replace(": main", ": ''"), Same("first")),
        ("a date as a name", first.replace(": main", ": 2024-01-01"), Same("first")),
        ("a number as a name", first.replace(": main", ": 123"), BothRefuse("put it in quotes")),
        (
            "a query in the URL",
            first.replace(&both.server, &format!("{}/?a=b", both.server)),
            Same("first"),
        ),
        ("no such user", first.replace("user: main", "user: typo"), BothRefuse("no user named")),
    ] {
        both.file(case, &contents, expected).await;
    }
    let unverified = json!({"insecure-skip-tls-verify": true});
    both.entries("a CA and no verification", unverified, admin, BothRefuse("remove one")).await;
    both.conclude();
}

#[tokio::test]
async fn lists_and_relative_paths() {
    let both = Comparison::new(scratch("kubeconfig-lists"), member());
    let at = |path: &str| both.folder.join(path);
    let whole = both.save("whole", in_yaml(&both));
    let user = json!({"client-certificate": "../admin.crt", "client-key": "lost/../../admin.key", "as": "second"});
    let users =
        both.save("users/config", json!({"users": [{"name": "main", "user": user}]}).to_string());
    both.list("the first file wins", &[&users, &whole], Same("second")).await;
    both.list("entries are not mixed", &[&whole, &users], Same("first")).await;

    let chooser = json!({
        "current-context": "other",
        "contexts": [{"name": "other", "context": {"cluster": "main", "user": "other"}}],
        "users": [{"name": "other", "user": admin_with(json!({}))}],
    });
    let chooser = both.save("chooser", chooser.to_string());
    both.list("a context across files", &[&chooser, &whole], Same("admin")).await;
    both.list("the first current context", &[&whole, &chooser], Same("first")).await;
    let undecided = both.save("undecided", "# Nothing.\ncurrent-context: ''\n");
    let empty = both.save("empty", "");
    let gaps: [&Path; 6] = [Path::new(""), &at("lost"), &empty, &undecided, &whole, &whole];
    both.list("gaps and repeats", &gaps, Same("first")).await;
    let broken = both.save("broken", "users: {{");
    both.list("a broken file", &[&whole, &broken], BothRefuse("broken: is not valid YAML")).await;
    both.list("a folder", &[&at("users"), &whole], BothRefuse("users: cannot be read")).await;

    symlink(&whole, at("users/link")).unwrap();
    both.list("beside a link to the file", &[&at("users/link")], BothRefuse("users/ca.crt")).await;
    both.save(
        "deep/down/config",
        in_yaml(&both).replace(": ca.", ": ../ca.").replace(": admin.", ": ../admin."),
    );
    both.save("deep/admin.key", "not the one that kubectl reads");
    symlink(at("deep/down"), at("shortcut")).unwrap();
    both.list("out of a linked folder", &[&at("shortcut/config")], Same("first")).await;
    both.conclude();
}

#[tokio::test]
async fn a_fault_in_a_file_of_objects_names_the_file_and_the_line() {
    let folder = scratch("faulty-objects");
    let good = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: good}\n";
    write(folder.join("a.yaml"), good);
    for (contents, words) in [
        (
            format!("{good}---\n---\n# No name.\napiVersion: v1\nkind: ConfigMap\n"),
            "b.yaml, line 7: the object needs metadata.name",
        ),
        (
            format!("{good}---\nkind: List\nitems: [{{metadata: {{name: a}}}}]\n"),
            "b.yaml, line 5, item 1 of the List: the object needs apiVersion and kind",
        ),
        (
            format!("{good}{good}"),
            "b.yaml has the key \"apiVersion\" twice in one mapping, the second time on line 4",
        ),
    ] {
        write(folder.join("b.yaml"), contents);
        let ran = member().towline(&["diff", "-f", folder.to_str().unwrap()]).await;
        assert_eq!(ran.code, Some(2), "{ran:?}");
        assert_says(ran.err, words);
    }
}
