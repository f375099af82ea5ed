//! HTTP CONNECT. Written here because the libraries drop the proxy's status code.

use std::io;

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{
    HeaderMap, StatusCode,
    header::{self, PROXY_AUTHORIZATION},
};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::{Endpoint, LinkError, ProxyUrl, USER_AGENT};

const MAX_HEAD_BYTES: usize = 32 * 1024;

#[derive(Debug, thiserror::Error)]
enum ExchangeError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it closed the connection; is the scheme in its URL right?")]
    Closed,
    #[error("its answer is not HTTP; is the scheme in its URL right?")]
    NotHttp,
    #[error("its answer has over {MAX_HEAD_BYTES} bytes of headers")]
    HeadTooLarge,
}

pub(crate) async fn open(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    proxy: &ProxyUrl,
    server: &Endpoint,
    headers: &HeaderMap,
) -> Result<(), LinkError> {
    let proxy = proxy.clone();
    let server = server.clone();
    let answer = "407 Proxy Authentication Required";
    match exchange(stream, &request(&proxy, &server, headers)).await {
        Ok(status) if status.is_success() => Ok(()),
        Ok(StatusCode::PROXY_AUTHENTICATION_REQUIRED) if !headers.is_empty() => {
            let answer = format!("{answer}, although it was sent the proxy headers");
            Err(LinkError::ConnectDenied { proxy, server, answer })
        }
        Ok(StatusCode::PROXY_AUTHENTICATION_REQUIRED) => Err(match proxy.login {
            Some(_) => LinkError::ProxyLoginRejected { proxy, answer },
            None => LinkError::ProxyLoginMissing { proxy, answer },
        }),
        // tinyproxy answers a wrong password with 401.
        Ok(StatusCode::UNAUTHORIZED) if proxy.login.is_some() => {
            Err(LinkError::ProxyLoginRejected { proxy, answer: "401 Unauthorized" })
        }
        // The status gets its standard wording, since the proxy's own could echo the login.
        Ok(status) => Err(LinkError::ConnectDenied { proxy, server, answer: status.to_string() }),
        Err(cause) => Err(LinkError::ProxyExchange { proxy, server, cause: cause.to_string() }),
    }
}

/// A header in `headers` takes the place of our own of that name.
fn request(proxy: &ProxyUrl, server: &Endpoint, headers: &HeaderMap) -> Vec<u8> {
    let mut request = format!("CONNECT {server} HTTP/1.1\r\nHost: {server}\r\n").into_bytes();
    let mut add = |name: &str, value: &[u8]| {
        request.extend([name.as_bytes(), b": ", value, b"\r\n"].concat());
    };
    if !headers.contains_key(header::USER_AGENT) {
        add("User-Agent", USER_AGENT.as_bytes());
    }
    if let Some(login) = &proxy.login
        && !headers.contains_key(PROXY_AUTHORIZATION)
    {
        let pair = [&login.user, &b":"[..], &login.password].concat();
        add("Proxy-Authorization", format!("Basic {}", BASE64_STANDARD.encode(pair)).as_bytes());
    }
    for (name, value) in headers {
        add(name.as_str(), value.as_bytes());
    }
    request.extend(b"\r\n");
    request
}

async fn exchange(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    request: &[u8],
) -> Result<StatusCode, ExchangeError> {
    stream.write_all(request).await?;
    stream.flush().await?;
    // The server says nothing until we do, so reading ahead takes no byte of the tunnel.
    let mut head = Vec::with_capacity(1024);
    loop {
        if stream.read_buf(&mut head).await? == 0 {
            return Err(ExchangeError::Closed);
        }
        if let Some(status) = status(&head)? {
            return Ok(status);
        }
    }
}

/// The status of a whole reply, or nothing while more is to come.
fn status(head: &[u8]) -> Result<Option<StatusCode>, ExchangeError> {
    let mut headers = [httparse::EMPTY_HEADER; 128];
    let mut response = httparse::Response::new(&mut headers);
    if response.parse(head).map_err(|_| ExchangeError::NotHttp)?.is_complete() {
        let status = response.code.and_then(|code| StatusCode::from_u16(code).ok());
        status.map(Some).ok_or(ExchangeError::NotHttp)
    } else if head.len() > MAX_HEAD_BYTES {
        Err(ExchangeError::HeadTooLarge)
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
        let request = request(&"http://ada@proxy".parse().unwrap(), &server, &HeaderMap::new());
        let request = String::from_utf8(request).unwrap();
        assert!(request.starts_with("CONNECT [::1]:6443 HTTP/1.1\r\n"));
        assert!(request.ends_with("Proxy-Authorization: Basic YWRhOg==\r\n\r\n"));
    }

    #[test]
    fn a_reply_is_complete_partial_or_refused() {
        let status = |head: &[u8]| status(head).map_err(|error| error.to_string());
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
                proptest::prop_assert_eq!(status([head, more].concat().as_bytes()).ok(), Some(Some(first)));
            }
        }
    }
}
