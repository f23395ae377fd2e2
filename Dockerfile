FROM python:3.11-slim

ENV FOLDLINE_HOST=0.0.0.0 \
    FOLDLINE_DB=/data/log.db \
    TIKTOKEN_CACHE_DIR=/opt/vocabulary

WORKDIR /opt/foldline
COPY . .
RUN pip install --no-cache-dir -c constraints.txt ".[postgres]"
RUN python -c "import tiktoken; tiktoken.get_encoding('o200k_base')"
RUN useradd --system --uid 10001 foldline && install -d -o foldline -m 700 /data

USER 10001
VOLUME /data
EXPOSE 8787
HEALTHCHECK CMD python -c "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', int(os.environ.get('FOLDLINE_PORT', 8787))); c.request('GET', '/healthz'); assert c.getresponse().status == 200"
ENTRYPOINT ["foldline"]
CMD ["serve"]
