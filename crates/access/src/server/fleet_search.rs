//! Answers a request to all clusters. Nothing is cached, so each cluster judges the caller itself.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Response, header, request::Parts};
use tokio::time::{Instant, timeout};
use towline_connect::StreamedBody;

use super::{
    caller::Caller,
    fan_out::{Answer, BodyError, FanOut, FanOutRequest, read_body},
    search_turns::SearchTurn,
    state::State,
};
use crate::{
    body_channel::{BodyWriter, channel},
    cluster_view::format::Format,
    headers,
    refusal::{Refusal, json_stream},
    search::{
        page::{self, Page},
        part::Part,
        query::{Cursor, List, Query, Subject},
        skipped::{Cause, Skip, Skipped},
    },
};

/// After this long, a page takes no further cluster.
const PAGE_TIME: Duration = Duration::from_secs(30);
const READER_WITHIN: Duration = Duration::from_secs(60);
const PIECE_BYTES: usize = 64 * 1024;
const JSON: &str = "application/json";
const TABLE: &str = "application/json;as=Table;v=v1;g=meta.k8s.io,application/json";

/// What became of one cluster's turn.
enum Turn {
    Fits(Part),
    Nothing,
    Skipped(Skip),
    /// Its objects have to start the next page.
    PageIsFull,
}

pub(super) async fn answer(
    state: &Arc<State>,
    caller: Caller,
    path: &str,
    head: Parts,
) -> Result<Response<StreamedBody>, Refusal> {
    let query = Query::parse(path, &head)?;
    let matcher =
        query.clusters.to_matcher().map_err(|error| Refusal::BadRequest(error.to_string()))?;
    caller.identity.to_impersonation()?;
    let mut kept = headers::for_request(&head.method, &head.headers);
    kept.remove(header::IF_NONE_MATCH);
    match query.subject {
        Subject::Discovery(target) => {
            let asker = FanOutRequest::new(state, caller, kept).await?;
            first_answer(&asker, state.members.names(matcher, &query.names, ""), &target).await
        }
        Subject::List(list) => {
            let accept = if Format::asked_in(&kept) == Format::Table { TABLE } else { JSON };
            kept.insert(header::ACCEPT, HeaderValue::from_static(accept));
            kept.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
            let turn = state.searches.wait(&caller.identity.user).await?;
            let asker = FanOutRequest::new(state, caller, kept).await?;
            let clusters = state.members.names(matcher, &query.names, &list.start.cluster);
            let (chunks, skipped) = list_page(&asker, clusters, &list).await?;
            let (writer, body) = channel();
            state.tasks.spawn(send_page(chunks, writer, turn));
            let mut response = json_stream(body);
            response
                .headers_mut()
                .extend(skipped.warnings().map(|warning| (header::WARNING, warning)));
            Ok(response)
        }
    }
}

/// It starts with one cluster, which nearly always answers, and asks more at once with each miss.
async fn first_answer(
    asker: &FanOutRequest,
    clusters: Vec<String>,
    target: &str,
) -> Result<Response<StreamedBody>, Refusal> {
    let mut fan_out = FanOut::new(asker, clusters);
    let mut has_answers = false;
    let mut skipped = Skipped::default();
    let mut at_once = 1;
    while let Some((cluster, answer)) = fan_out.next(at_once, |_| target.to_owned()).await? {
        match answer {
            Answer::Success(response) => return Ok(*response),
            Answer::Hidden => {}
            Answer::Nothing => has_answers = true,
            Answer::Skipped(skip) => skipped.add(&cluster, skip),
        }
        at_once = (at_once * 2).min(page::MAX_CLUSTERS_AT_ONCE);
    }
    let skipped = Vec::from_iter(skipped.sentences()).join(" ");
    Err(match (has_answers, skipped.is_empty()) {
        (false, true) if asker.may_reach_all => Refusal::NoClusterMatches,
        (false, true) => Refusal::NoClusterInReach,
        (false, false) => Refusal::NoClusterAnswers(skipped),
        (true, true) => Refusal::NoClusterServes,
        (true, false) => Refusal::NoAnswerServes(skipped),
    })
}

/// Returns the page's JSON, and the clusters that it lacks.
async fn list_page(
    asker: &FanOutRequest,
    clusters: Vec<String>,
    list: &List,
) -> Result<(Vec<Bytes>, Skipped), Refusal> {
    let started = Instant::now();
    let mut fan_out = FanOut::new(asker, clusters);
    let mut page = Page::new(list.limit);
    let mut skipped = Skipped::default();
    let next = loop {
        let room = page.room();
        let answered = fan_out.next(page.clusters_at_once(), |cluster| list.target(cluster, room));
        let Some((cluster, answer)) = answered.await? else { break None };
        page.count_cluster();
        if matches!(answer, Answer::Hidden) {
            continue;
        }
        match take_turn(asker, list, &page, &cluster, answer).await? {
            Turn::Nothing => {}
            Turn::Skipped(skip) => skipped.add(&cluster, skip),
            Turn::PageIsFull => break Some(Cursor::at(&cluster)),
            Turn::Fits(part) if part.next.is_empty() => page.add(part),
            Turn::Fits(part) => match list.start.within(&cluster, &part.next, started.elapsed()) {
                Some(next) => {
                    page.add(part);
                    break Some(next);
                }
                None => skipped.add(
                    &cluster,
                    Cause::Failed.with("its list has too many pages, or takes too long"),
                ),
            },
        }
        if page.room() == 0 || started.elapsed() > PAGE_TIME {
            break fan_out.has_more().then(|| Cursor::after(&cluster));
        }
    };
    Ok((page.into_chunks(next.as_ref()), skipped))
}

/// The page keeps its turn for as long as it is in memory, so a reader that stops is cut off.
async fn send_page(chunks: Vec<Bytes>, writer: BodyWriter, _turn: SearchTurn) -> Option<()> {
    for chunk in chunks {
        for piece in chunk.chunks(PIECE_BYTES) {
            // A copy, since a slice that waits in a buffer would keep the whole chunk.
            timeout(READER_WITHIN, writer.write(piece.to_vec())).await.ok()?.ok()?;
        }
    }
    writer.finish();
    Some(())
}

/// The cluster was asked before the page's room was known, so it may have to be asked for less.
async fn take_turn(
    asker: &FanOutRequest,
    list: &List,
    page: &Page,
    cluster: &str,
    mut answer: Answer,
) -> Result<Turn, Refusal> {
    let started = Instant::now();
    let mut limit = page.room();
    let mut has_asked_again = false;
    loop {
        let response = match answer {
            Answer::Success(response) => *response,
            Answer::Hidden | Answer::Nothing => return Ok(Turn::Nothing),
            Answer::Skipped(skip) => return Ok(Turn::Skipped(skip)),
        };
        match read_body(response, page.room_in_bytes()).await.map(|json| Part::read(cluster, &json))
        {
            Ok(None) => return Ok(Turn::Skipped(Cause::Nonsense.with(""))),
            Ok(Some(part)) if !page.takes_shape_of(&part) => return Ok(Turn::PageIsFull),
            // Some APIs ignore a limit, and their objects must not be lost for it.
            Ok(Some(part)) if part.count <= limit || page.is_empty() => {
                return Ok(Turn::Fits(part));
            }
            Ok(Some(_)) if has_asked_again => return Ok(Turn::PageIsFull),
            Ok(Some(_)) => {}
            Err(BodyError::TooLarge) if !page.is_empty() => return Ok(Turn::PageIsFull),
            Err(BodyError::TooLarge) if limit > 1 => limit = limit.div_ceil(8),
            Err(BodyError::TooLarge) => {
                let detail = format!("its answer is over {} bytes", page::MAX_BYTES);
                return Ok(Turn::Skipped(Cause::Failed.with(detail)));
            }
            Err(BodyError::Skipped(skip)) => return Ok(Turn::Skipped(skip)),
        }
        if started.elapsed() > PAGE_TIME {
            return Ok(Turn::Skipped(Cause::TimedOut.with("")));
        }
        answer = asker.clone().ask(cluster.to_owned(), list.target(cluster, limit)).await?;
        has_asked_again = true;
    }
}
