//! HTTP CONNECT. Written here because the libraries drop the proxy's status code.

use base64::{Engine, prelude::BASE64_STANDARD};
use http::StatusCode;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::{Endpoint, LinkError, ProxyUrl};

const MAX_HEAD_BYTES: usize = 32 * 1024;

pub(crate) async fn open(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    proxy: &ProxyUrl,
    server: &Endpoint,
) -> Result<(), LinkError> {
    let (proxy, server) = (proxy.clone(), server.clone());
    let answer = "407 Proxy Authentication Required";
    match exchange(stream, &request(&proxy, &server)).await {
        Ok(status) if status.is_success() => Ok(()),
        Ok(StatusCode::PROXY_AUTHENTICATION_REQUIRED) => Err(match proxy.login {
            Some(_) => LinkError::ProxyLoginRejected { proxy, answer },
            None => LinkError::ProxyLoginMissing { proxy, answer },
        }),
        // tinyproxy's answer to a wrong password.
        Ok(StatusCode::UNAUTHORIZED) if proxy.login.is_some() => {
            Err(LinkError::ProxyLoginRejected { proxy, answer: "401 Unauthorized" })
        }
        // The standard wording of the status, since the proxy's own could echo the login.
        Ok(status) => Err(LinkError::ConnectDenied { proxy, server, answer: status.to_string() }),
        Err(cause) => Err(LinkError::ProxyExchange { proxy, server, cause }),
    }
}

fn request(proxy: &ProxyUrl, server: &Endpoint) -> String {
    let authorization = proxy.login.as_ref().map_or_else(String::new, |login| {
        let pair = [&login.user, &b":"[..], &login.password].concat();
        format!("Proxy-Authorization: Basic {}\r\n", BASE64_STANDARD.encode(pair))
    });
    let agent = crate::link::USER_AGENT;
    format!(
        "CONNECT {server} HTTP/1.1\r\nHost: {server}\r\nUser-Agent: {agent}\r\n{authorization}\r\n"
    )
}

async fn exchange(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    request: &str,
) -> Result<StatusCode, String> {
    stream.write_all(request.as_bytes()).await.map_err(|error| error.to_string())?;
    stream.flush().await.map_err(|error| error.to_string())?;
    // The server says nothing until we do, so reading ahead takes no byte of the tunnel.
    let mut head = Vec::with_capacity(1024);
    loop {
        if stream.read_buf(&mut head).await.map_err(|error| error.to_string())? == 0 {
            return Err("it closed the connection; is the scheme in its URL right?".into());
        }
        if let Some(status) = status(&head)? {
            return Ok(status);
        }
    }
}

/// The status of a whole reply, or nothing while more is to come.
fn status(head: &[u8]) -> Result<Option<StatusCode>, String> {
    let not_http = || "its answer is not HTTP; is the scheme in its URL right?".to_owned();
    let mut headers = [httparse::EMPTY_HEADER; 128];
    let mut response = httparse::Response::new(&mut headers);
    if response.parse(head).map_err(|_| not_http())?.is_complete() {
        let status = response.code.and_then(|code| StatusCode::from_u16(code).ok());
        status.map(Some).ok_or_else(not_http)
    } else if head.len() > MAX_HEAD_BYTES {
        Err(format!("its answer has over {MAX_HEAD_BYTES} bytes of headers"))
    } else {
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_without_a_password_keeps_the_colon() {
        let server = Endpoint { host: "::1".into(), port: 6443 };
        let request = request(&"http://ada@proxy".parse().unwrap(), &server);
        assert!(request.starts_with("CONNECT [::1]:6443 HTTP/1.1\r\n"));
        assert!(request.ends_with("Proxy-Authorization: Basic YWRhOg==\r\n\r\n"));
    }

    #[test]
    fn a_reply_is_complete_partial_or_refused() {
        assert_eq!(status(b"HTTP/1.0 200 OK\r\n\r\n"), Ok(Some(StatusCode::OK)));
        assert_eq!(status(b"HTTP/1.1 403\nVia: x\n\nbody"), Ok(Some(StatusCode::FORBIDDEN)));
        assert_eq!(status(b"HTTP/1.1 200 OK\r\n"), Ok(None));
        assert!(status(b"\x15\x03\x03").unwrap_err().contains("not HTTP"));
        let endless = [&b"HTTP/1.1 200 OK\r\nVia: "[..], &[b'x'; MAX_HEAD_BYTES]].concat();
        assert!(status(&endless).unwrap_err().contains("32768"));
    }

    proptest::proptest! {
        #[test]
        fn any_reply_is_judged_alike_however_it_goes_on(head in r"(HTTP/1\.[01] |HTTP/2|200|407|99|\r\n|\n|\r|:| |Via|\x00|é){0,12}", more in ".{0,8}") {
            if let Ok(Some(first)) = status(head.as_bytes()) {
                proptest::prop_assert_eq!(status([head, more].concat().as_bytes()), Ok(Some(first)));
            }
        }
    }
}
